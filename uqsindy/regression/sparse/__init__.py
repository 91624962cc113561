"""Sparse solvers for b = Gξ."""
