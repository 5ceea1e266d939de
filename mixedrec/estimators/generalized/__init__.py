"""Mixed models for ordinal, binomial and count responses."""
