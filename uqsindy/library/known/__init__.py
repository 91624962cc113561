"""What the user already knows, as a map from free parameters to Ξ."""
