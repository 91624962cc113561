"""The linear systems of fields."""
