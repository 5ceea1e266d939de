"""The linear solve, the Gaussian deviance, and the search for any likelihood's optimum."""
