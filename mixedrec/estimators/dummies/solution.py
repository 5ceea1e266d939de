"""The least-squares solution of a design with dummies."""

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.solver import LeastSquares, Rows, blas_threads


def solve_dummies(numbering: Numbering, rows: Rows) -> LeastSquares:
    with blas_threads(False):
        solution = LeastSquares(numbering.merged(rows), numbering.sizes, numbering.order)
    if np.count_nonzero(numbering.positions[solution.aliased] < 0) < np.sum(numbering.positions < 0):
        raise MixedrecError(
            "A factor's reference level has no column here, and the other terms do not stand in for it. "
            "Keep the intercept and the lower-order terms, or give contrasts their full set of columns."
        )
    return solution
