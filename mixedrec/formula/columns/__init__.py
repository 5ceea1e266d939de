"""From evaluated variables to the response and the columns of X and Z."""
