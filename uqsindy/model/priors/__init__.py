"""The unknowns of a model and their priors."""
