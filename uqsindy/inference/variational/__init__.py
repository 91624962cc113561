"""Stochastic variational inference in the charts' coordinates."""
