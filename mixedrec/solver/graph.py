"""Which levels of two factors are linked by a chain of rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixedrec.solver.rows import Codes


def components(first: Codes, second: Codes, sizes: Sequence[int]) -> Codes:
    """Label the connected components of two factors' levels, those of the first factor first."""

    def label(left: Codes, right: Codes) -> Codes:
        graph = sparse.coo_array((np.ones(len(left)), (left, right)), shape=(sum(sizes),) * 2)
        return connected_components(graph, directed=False)[1]

    # A sample of the rows joins most levels, and only the rows that it leaves apart need a second look.
    step = max(len(first) // (4 * sum(sizes)), 1)
    labels = label(first[::step], second[::step].astype(np.intp) + sizes[0])
    if step == 1 or not labels.any():
        return labels
    outside = labels != np.bincount(labels).argmax()
    apart = np.flatnonzero(outside[first] | outside[sizes[0] :][second])
    return label(labels[first[apart]], labels[sizes[0] :][second[apart]])[labels]
