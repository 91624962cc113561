"""Time series: fixed steps for likelihoods, adaptive ones for forecasts."""
