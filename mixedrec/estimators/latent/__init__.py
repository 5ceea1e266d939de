"""Personal taste: a mixed model with a low-rank user x item term."""
