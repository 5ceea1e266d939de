"""Where the exact solver keeps H, and how N's rows reach it.

H is block diagonal over the connected parts of the design, so a nested model has many small blocks and a
crossed one a single large block. All lie in one flat array, grouped by size: entry (i, j) is at
``row_start[i] + position[j]``. Where a few columns tie small blocks together, they form a border, and their
entries follow as one strip. A long, thin design is stored as stretches of a band instead.

An eliminated level touches few columns, and is then scattered entry by
entry with others of like degree, or many, and is then a dense row for BLAS.

The `Layout` holds places alone, so that it serves any weights. A `Filling` holds the values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from mixedrec.solver.linalg.graph import label_nodes
from mixedrec.solver.problem.band import find_stretches
from mixedrec.solver.problem.border import split_off_border
from mixedrec.solver.problem.coupling import Coupling
from mixedrec.solver.rows import Array, Codes

ALWAYS_ONE_BLOCK = 48
# Rough seconds per operation. Only their ratios, and the budget of solver="auto", rest on them.
SECONDS_PER_FLOP = 1e-11
_SECONDS_PER_SCATTER = 6e-9
_SECONDS_PER_STRETCH, _FLOPS_PER_STRETCH = 6e-5, 12
_SMALLEST_DENSE = 96
_CELLS_PER_BUCKET = 2**17
_KEPT_CELLS = 2**21
_CELLS_PER_PANEL = 2**21
_DEGREE_STEP = 1.12
_WORTH_A_BORDER = 0.004
_SPARSE_PRODUCTS = 500


@dataclass(frozen=True)
class Group:
    """All blocks of one size: their place in the flat array, and their columns of Zr (blocks, size)."""

    cells: slice
    columns: Codes

    def view(self, storage: Array) -> Array:
        return storage[self.cells].reshape(*self.columns.shape, -1)


@dataclass(frozen=True)
class Stretch:
    """A row of blocks of a banded H: its place, its columns of Zr, and the width of the one before."""

    cells: slice
    columns: Codes
    before: int

    def view(self, storage: Array) -> tuple[Array, Array, Array]:
        """Return the blocks before, on and after the diagonal."""
        rows, end = storage[self.cells].reshape(len(self.columns), -1), self.before + len(self.columns)
        return rows[:, : self.before], rows[:, self.before : end], rows[:, end:]


@dataclass(frozen=True)
class Bucket:
    """Eliminated levels with about d entries: their places in N's data (levels, k, d), and which are real.

    ``cells()`` gives the flat places of their products, (levels, d, d).
    """

    levels: Codes
    places: Codes
    real: np.ndarray
    cells: Callable[[], Codes]


@dataclass(frozen=True)
class Panel:
    """Eliminated levels of one block that are worth making dense."""

    levels: Codes
    size: int
    cells: slice


class Layout:
    def __init__(self, coupling: Coupling, matrix: sparse.csr_array, links: sparse.coo_array | None) -> None:
        self.width, self.size = coupling.width, coupling.size
        self._indptr, self._indices = matrix.indptr, matrix.indices
        self._links = None if links is None else np.array(links.coords)
        self.degree = np.diff(self._indptr)[:: self.width]
        self.level_columns = [
            np.arange(span.start, span.stop).reshape(shape)
            for span, shape in zip(coupling.spans, coupling.shapes, strict=True)
        ]
        self._place(self._components())
        if self.seconds > _WORTH_A_BORDER and (graph := self._sparse_graph()) is not None:
            self._split_large_blocks(graph)

    def _place(self, block: Codes) -> None:
        """Lay out the storage, given each column's block: -1 for the border."""
        self.block, self.border = block, np.flatnonzero(block < 0)
        self.block_size = np.bincount(block + 1)[block + 1] * (block >= 0)
        order = np.lexsort((block, self.block_size))[len(self.border) :]
        sizes = self.block_size[order]
        self.row_start, self.position = np.zeros((2, self.size), dtype=np.intp)
        self.row_start[order] = np.cumsum(sizes) - sizes
        self.position[self.border] = np.arange(len(self.border))
        self._strip_start = int(sizes.sum())
        self.n_cells = self._strip_start + self.size * len(self.border)
        self.groups: list[Group] = []
        self.stretches: list[Stretch] = []
        for columns in np.split(order, np.flatnonzero(np.diff(sizes)) + 1):
            size, start = self.block_size[columns[0]], self.row_start[columns[0]]
            self.groups.append(Group(slice(start, start + len(columns) * size), columns.reshape(-1, size)))
            self.position[self.groups[-1].columns] = np.arange(size)
        starts = np.minimum(self._indptr[: -1 : self.width], len(self._indices) - 1)
        self._first_column = self._indices[starts]
        reach = self.block_size[self._first_column] * 1.0
        scattered = _SECONDS_PER_SCATTER * (self.degree * 1.0) ** 2
        dense = 2 * SECONDS_PER_FLOP * self.width * reach**2 + _SECONDS_PER_SCATTER * reach
        self.dense = (dense < scattered) & (reach >= _SMALLEST_DENSE) & (not len(self.border))
        self.largest_block = int(sizes[-1])
        flops = float(sizes @ (sizes * 1.0)) + 6.0 * self.size * len(self.border) ** 2
        self.seconds = SECONDS_PER_FLOP * flops + np.where(self.dense, dense, scattered).sum()

    def _split_large_blocks(self, graph: sparse.csr_array) -> None:
        """Take stretches or a border, whichever is quicker, if that halves the time."""
        plain, seconds = self.block, self.seconds
        scattering = _SECONDS_PER_SCATTER * float((self.degree * 1.0) @ self.degree)
        order, edges, banded = plain, plain, np.inf
        if graph.shape[0] == self.size:  # no slopes
            order, edges = find_stretches(graph)
            flops = _FLOPS_PER_STRETCH * float((np.diff(edges) ** 3.0).sum())
            banded = scattering + SECONDS_PER_FLOP * flops + _SECONDS_PER_STRETCH * len(edges)
        if banded > 3 * scattering and (labels := self._bordered_blocks(graph)) is not None:
            self._place(labels)
        if banded < min(self.seconds, seconds / 2):
            self._place_stretches(order, edges, banded)
        elif seconds / 2 < self.seconds and len(self.border):
            self._place(plain)

    def _place_stretches(self, order: Codes, edges: Codes, seconds: float) -> None:
        """Store each stretch's rows over its own columns and those of its two neighbours."""
        sizes, wide = np.diff(edges), np.concatenate([edges[:1], edges, edges[-1:]])
        lefts, widths = wide[:-3], wide[3:] - wide[:-3]
        starts, stretch = np.cumsum(sizes * widths) - sizes * widths, np.arange(len(sizes)).repeat(sizes)
        self.block[order], self.position[order] = stretch, np.arange(self.size)
        self.row_start[order] = (starts - lefts)[stretch] + (np.arange(self.size) - edges[stretch]) * widths[
            stretch
        ]
        self.stretches = [
            Stretch(slice(start, start + (b - a) * width), order[a:b], a - left)
            for start, a, b, left, width in zip(starts, edges, edges[1:], lefts, widths, strict=False)
        ]
        self.groups, self.border, self.dense = [], self.border[:0], np.zeros_like(self.dense)
        self.n_cells, self.largest_block, self.seconds = int(sizes @ widths), int(sizes.max()), seconds

    def _sparse_graph(self) -> sparse.csr_array | None:
        """Return which levels of Zr have an entry of H between them, unless most do."""
        n_links = 0 if self._links is None else self._links.shape[1]
        if (self.degree * 1.0) @ self.degree + n_links > _SPARSE_PRODUCTS * self.size:
            return None
        level = self._level_of_column()
        n_levels = int(level[-1]) + 1
        pattern = np.ones(len(self._indices)), level[self._indices], self._indptr
        rows = sparse.csr_array(pattern, (len(self._indptr) - 1, n_levels))[:: self.width]
        graph = rows.T @ rows
        if self._links is not None:
            graph += sparse.csc_array((np.ones(n_links), level[self._links]), graph.shape)
        return (graph + sparse.eye_array(n_levels, format="csc")).T

    def _level_of_column(self) -> Codes:
        widths = np.concatenate([np.full(len(c), c.shape[1]) for c in self.level_columns])
        return np.arange(len(widths)).repeat(widths)

    def _bordered_blocks(self, graph: sparse.csr_array) -> Codes | None:
        blocks = split_off_border(graph)
        return None if blocks is None else blocks[self._level_of_column()]

    def _components(self) -> Codes:
        if self.size <= ALWAYS_ONE_BLOCK:
            return np.zeros(self.size, dtype=np.intp)
        # Each column is tied to the first in its row of N, and to its neighbour in its level.
        lengths = np.diff(self._indptr)
        edges = [(self._indices[self._indptr[:-1][lengths > 0]].repeat(lengths[lengths > 0]), self._indices)]
        edges += [(c[:, :-1].ravel(), c[:, 1:].ravel()) for c in self.level_columns if c.shape[1] > 1]
        edges += [] if self._links is None else [tuple(self._links)]
        left, right = edges[0] if len(edges) == 1 else np.concatenate(edges, axis=1)
        return label_nodes(left, right, self.size)

    def cell(self, rows: Codes, columns: Codes) -> Codes:
        """Return the flat places of entries that lie within a block, or have a side in the border."""
        if not len(self.border):
            return self.row_start[rows] + self.position[columns]
        in_strip = self._strip_start + len(self.border) * np.arange(self.size)
        start = np.where(self.block[columns] < 0, in_strip[rows], self.row_start[rows])
        mirrored = (self.block[rows] < 0) & (self.block[columns] >= 0)
        return np.where(mirrored, in_strip[columns] + self.position[rows], start + self.position[columns])

    @cached_property
    def _keys(self) -> Codes:
        return np.arange(len(self._indptr) - 1).repeat(np.diff(self._indptr)) * self.size + self._indices

    def find_entries(self, rows: Codes, columns: Codes) -> Codes | None:
        """Return the places of some entries in N's data, or None unless N has them all."""
        wanted = rows.astype(np.intp) * self.size + columns
        places = np.minimum(self._keys.searchsorted(wanted), len(self._keys) - 1)
        return places if np.array_equal(self._keys[places], wanted) else None

    def strip(self, storage: Array) -> Array:
        """View the border's columns, (q, border)."""
        return storage[self._strip_start :].reshape(self.size, -1)

    @cached_property
    def level_cells(self) -> list[Codes]:
        """The flat places of each factor's diagonal blocks, (levels, k, k)."""
        return [self.cell(c[:, :, None], c[:, None, :]) for c in self.level_columns]

    @cached_property
    def buckets(self) -> list[Bucket]:
        levels = np.flatnonzero(~self.dense & (self.degree > 0))
        degree = self.degree[levels]
        if not len(levels):
            return []
        few = len(levels) * int(degree.max()) ** 2 < _CELLS_PER_BUCKET // 4
        rank = np.zeros(len(levels)) if few else np.floor(np.log(degree) / np.log(_DEGREE_STEP))
        keep = len(self.border) > 0 or (degree * 1.0) @ degree < _KEPT_CELLS
        return [bucket for alike in _group_by(levels, rank) for bucket in self._buckets(alike, keep)]

    def _buckets(self, alike: Codes, keep: bool) -> Iterator[Bucket]:
        slots = np.arange(self.degree[alike].max())
        step = max(_CELLS_PER_BUCKET // len(slots) ** 2, 1)
        for levels in np.split(alike, range(step, len(alike), step)):
            real = slots < self.degree[levels, None, None]
            at = self._indptr[self.rows_of(levels)][:, :, None] + slots * real
            columns = self._indices[at[:, 0]]
            cells: Callable[[], Codes] = partial(self.cell, columns[:, :, None], columns[:, None, :])
            if keep:  # they are few, and slower to work out than to hold
                cells = partial(np.asarray, cells())
            yield Bucket(levels, at, real, cells)

    @cached_property
    def panels(self) -> list[Panel]:
        panels = []
        dense = np.flatnonzero(self.dense)
        for alike in _group_by(dense, self.block[self._first_column[dense]]) if len(dense) else ():
            column = self._first_column[alike[0]]
            size = self.block_size[column]
            start = self.row_start[column] - self.position[column] * size
            step = max(_CELLS_PER_PANEL // (size * self.width), 256)
            cells = slice(start, start + size * size)
            panels += [
                Panel(levels, size, cells) for levels in np.split(alike, range(step, len(alike), step))
            ]
        return panels

    @cached_property
    def wide_levels(self) -> list[tuple[int, Group, Codes, Codes]]:
        """For factors with slopes: (factor, group, the levels' blocks, their positions (levels, k))."""
        found = []
        for index, columns in enumerate(self.level_columns):
            if columns.shape[1] > 1:
                for group in self.groups:
                    size = group.columns.shape[1]
                    own = columns[self.block_size[columns[:, 0]] == size]
                    if not len(own):
                        continue
                    blocks = (self.row_start[own[:, :1]] - group.cells.start) // size**2
                    found.append((index, group, blocks, self.position[own]))
        return found

    def rows_of(self, levels: Codes) -> Codes:
        """Return the rows of N that belong to some eliminated levels, (levels, k)."""
        return levels[:, None] * self.width + np.arange(self.width)


def _group_by(items: Codes, labels: np.ndarray) -> list[Codes]:
    order = labels.argsort(kind="stable")
    return np.split(items[order], np.flatnonzero(np.diff(labels[order])) + 1)
