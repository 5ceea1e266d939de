"""Running a formula's expressions, in Python's or R's spelling, and keeping what they learn."""
