"""Numerics that know no model: stencils, splines, least squares, fused loops and compilation."""
