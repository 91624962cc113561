"""Maps from a standard normal to the pieces of a posterior."""
