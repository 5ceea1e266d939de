"""Answers that owe nothing to mixedrec: dense formulas and stored output from R."""
