"""Synthetic ratings with known effects."""

from mixedrec.data.simulation.ratings import Truth, simulate, simulate_with_truth

__all__ = ["Truth", "simulate", "simulate_with_truth"]
