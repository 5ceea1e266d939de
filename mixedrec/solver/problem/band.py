"""Ordering the levels of a long, thin design, such as pupils who move only to neighbouring schools.

In such an order, H is block tridiagonal: each stretch of columns touches only its two neighbours.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from mixedrec.solver.rows import Codes

# Each stretch costs a few calls from Python, which outweigh the arithmetic of a shorter one.
_SHORTEST_STRETCH = 48


def find_stretches(graph: sparse.csr_array) -> tuple[Codes, Codes]:
    """Return an order of the nodes, and the places in it at which the stretches start and the last ends."""
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)[::-1]
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    farthest = np.maximum.accumulate(np.maximum.reduceat(place[graph.indices], graph.indptr[:-1])[order])
    edges = [0, min(_SHORTEST_STRETCH, len(order))]
    while edges[-1] < len(order):
        edges.append(min(max(int(farthest[edges[-1] - 1]) + 1, edges[-1] + _SHORTEST_STRETCH), len(order)))
    return order, np.array(edges)
