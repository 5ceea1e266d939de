"""Responses that are not Gaussian, or not equally noisy, fitted by reweighting the Gaussian problem."""
