"""Finding the few levels that tie an otherwise nested design together.

Pupils who change school, or a year that all schools share, join many small blocks into one large one. With
those levels set aside as a border, the small blocks are back.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixedrec.solver.rows import Codes

_LARGEST_BLOCK = 96
MOST_BORDER_LEVELS = 1000


def split_off_border(graph: sparse.csr_array) -> Codes | None:
    """Return each level's block, or -1 for the border; None if the border would be too large.

    Levels are taken from the fewest neighbours to the most. Each joins up the blocks that it touches, or
    goes to the border if that would make one too large.
    """
    indptr, neighbours = graph.indptr.tolist(), graph.indices.tolist()
    block = [-1] * graph.shape[0]
    members: dict[int, list[int]] = {}
    n_border = 0
    for level in np.diff(graph.indptr).argsort(kind="stable").tolist():
        touched = {block[other] for other in neighbours[indptr[level] : indptr[level + 1]]} - {-1}
        if sum(len(members[label]) for label in touched) >= _LARGEST_BLOCK:
            n_border += 1
            if n_border > MOST_BORDER_LEVELS:
                return None
            continue
        label = max(touched, key=lambda label: len(members[label]), default=level)
        joining = [level, *(other for merged in touched - {label} for other in members.pop(merged))]
        members.setdefault(label, []).extend(joining)
        for other in joining:
            block[other] = label
    return np.array(block) if n_border else None
