"""A posterior as text, HTML and figures."""
