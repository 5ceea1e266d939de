"""Whole designs: from a formula, from arrays, on Dask, and for marginal means."""
