"""From evaluated variables to the columns of X and Z."""
