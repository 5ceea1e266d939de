"""What a fit needs that does not depend on the variances."""
