"""Screen the error models by their evidence along the search's path."""
