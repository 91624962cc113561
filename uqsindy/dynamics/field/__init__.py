"""Partial differential equations by the method of lines."""
