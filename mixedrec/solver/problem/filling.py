"""The values that go with a `Layout`."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from mixedrec.solver.problem.coupling import Coupling
from mixedrec.solver.problem.layout import Bucket, Layout, Panel
from mixedrec.solver.rows import Array, Codes


class Filling:
    """N and the links at one set of weights, as the exact solver reads them."""

    def __init__(self, coupling: Coupling, layout: Layout | None) -> None:
        self.matrix, self.links = coupling.gather()
        self.layout = layout or Layout(coupling, self.matrix, self.links)

    @cached_property
    def link_cells(self) -> Codes:
        assert self.links is not None
        return self.layout.cell(*self.links.coords)

    @cached_property
    def buckets(self) -> list[tuple[Bucket, Array]]:
        """Each bucket with its values (levels, k, d), padded with zeros."""
        return [(bucket, self.matrix.data[bucket.places] * bucket.real) for bucket in self.layout.buckets]

    @cached_property
    def panels(self) -> list[tuple[Panel, sparse.csr_array]]:
        """Each panel with its rows of N, in the columns of its block."""
        layout, found = self.layout, []
        for panel in layout.panels:
            rows = self.matrix[layout.rows_of(panel.levels).ravel()]
            arrays = rows.data, layout.position[rows.indices], rows.indptr
            found.append((panel, sparse.csr_array(arrays, (rows.shape[0], panel.size))))
        return found

    @cached_property
    def sparse_rows(self) -> tuple[Codes, sparse.csr_array]:
        """The eliminated levels that are in no panel, and their rows of N."""
        levels = np.flatnonzero(~self.layout.dense)
        return levels, self.matrix[self.layout.rows_of(levels).ravel()]
