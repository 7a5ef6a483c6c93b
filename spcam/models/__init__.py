"""The shipped priors and weights."""
