"""The linear systems of time series."""
