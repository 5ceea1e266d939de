"""A low-rank term between two crossed factors, by Gibbs sampling."""
