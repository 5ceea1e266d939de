"""Running a formula's Python expressions, and keeping what they learn."""
