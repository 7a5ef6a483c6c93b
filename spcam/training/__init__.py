"""Fitting priors and networks."""
