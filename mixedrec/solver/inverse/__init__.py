"""Products with the inverse of V, exact or iterative. Start reading at `system`."""
