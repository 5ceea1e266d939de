"""Degrees of freedom, tests, intervals and marginal means."""
