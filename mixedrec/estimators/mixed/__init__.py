"""statsmodels' ``MixedLM`` on the fast solver."""
