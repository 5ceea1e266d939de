"""Which levels are linked by a chain of rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from mixedrec.solver.rows import Codes


def label_nodes(left: Codes, right: Codes, n_nodes: int, right_start: int = 0) -> Codes:
    """Label the connected components of the graph with edges from ``left`` to ``right_start + right``."""

    def label(left: Codes, right: Codes) -> Codes:
        graph = sparse.coo_array((np.ones(len(left)), (left, right)), shape=(n_nodes, n_nodes))
        return connected_components(graph, directed=False)[1]

    # A sample of the edges joins most nodes, and only the edges that it leaves apart need a second look.
    step = max(len(left) // (4 * n_nodes), 1)
    labels = label(left[::step], right[::step].astype(np.intp) + right_start)
    if step == 1 or not labels.any():
        return labels
    outside = labels != np.bincount(labels).argmax()
    apart = np.flatnonzero(outside[left] | outside[right_start:][right])
    return label(labels[left[apart]], labels[right_start:][right[apart]])[labels]


def reach_from(start: int | np.integer, left: Codes, right: Codes, n_nodes: int) -> tuple[Codes, int]:
    """Return the nodes that the edges join to ``start``, and the steps to the farthest."""
    graph = sparse.coo_array((np.ones(len(left)), (left, right)), shape=(n_nodes, n_nodes))
    reached, parents = breadth_first_order(graph, start, directed=False)
    node, depth = reached[-1], 0
    while (node := parents[node]) >= 0:
        depth += 1
    return reached, depth


def components(first: Codes, second: Codes, sizes: Sequence[int]) -> Codes:
    """Label the connected components of two factors' levels, those of the first factor first."""
    return label_nodes(first, second, sum(sizes), sizes[0])
