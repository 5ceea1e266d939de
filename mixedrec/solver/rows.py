"""What the solver is given: the shape of the random part, and rows as plain arrays.

The model is ``y = X beta + sum_f Z_f b_f + e``. Each level of factor f has k effects with covariance
``scale * G_f``, and ``Var(e) = scale / weights``.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.floating]
Codes = NDArray[np.integer]


@dataclass(frozen=True)
class Factor:
    """A grouping factor, with all the random terms on it.

    ``terms`` holds the sizes of the diagonal blocks of G: ``(2,)`` for ``(x | g)`` and ``(1, 1)`` for
    ``(x || g)``. ``name`` and ``columns``, the names of the effects, are for messages.
    """

    name: str
    n_levels: int
    terms: tuple[int, ...] = (1,)
    columns: tuple[str, ...] = field(default=(), compare=False)

    def column_name(self, column: int) -> str:
        return self.columns[column] if self.columns else f"in column {column + 1}"

    @property
    def width(self) -> int:
        """The number of effects per level, k."""
        return sum(self.terms)


@dataclass(frozen=True)
class Membership:
    """Z of a factor that puts each row in one level.

    ``codes`` (n,) is the level of each row; in rows to predict, -1 is an unseen level. ``values`` (n, k)
    multiplies that level's effects, and is None for a lone intercept.
    """

    codes: Codes
    values: Array | None = None

    def __getitem__(self, rows: slice | NDArray) -> Membership:
        return Membership(self.codes[rows], None if self.values is None else self.values[rows])


# A sparse (n, levels) matrix is a factor with one variance whose rows may touch several levels.
FactorRows: TypeAlias = Membership | sparse.csr_array


@dataclass(frozen=True)
class Rows:
    """Finite data: ``y`` (n,), ``x`` (n, p), one Z per factor, and positive ``weights`` (n,) or None.

    The arrays may be read-only views; a lone intercept column is best a broadcast 1.
    """

    y: Array
    x: Array
    z: tuple[FactorRows, ...]
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __reduce__(self) -> tuple:
        # Pickling would write out every entry of a broadcast array.
        y, x = (a[:1].copy() if a.strides[0] == 0 else a for a in (self.y, self.x))
        return _restore_rows, (len(self), y, x, self.z, self.weights)

    def __getitem__(self, rows: slice | NDArray) -> Rows:
        y = self.y[rows]
        constant = len(self) > 0 and self.x.strides[0] == 0
        x = np.broadcast_to(self.x[0], (len(y), self.x.shape[1])) if constant else self.x[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Rows(y, x, tuple(z[rows] for z in self.z), weights)


def _restore_rows(n: int, y: Array, x: Array, z: tuple[FactorRows, ...], weights: Array | None) -> Rows:
    y, x = (a if len(a) == n else np.broadcast_to(a, (n, *a.shape[1:])) for a in (y, x))
    return Rows(y, x, z, weights)


def entries(z: FactorRows) -> tuple[slice | Codes, Codes, Array | None]:
    """Return the rows, levels and values (entries, k) at which Z is not zero."""
    if isinstance(z, Membership):
        return slice(None), z.codes, z.values
    return np.repeat(np.arange(z.shape[0]), np.diff(z.indptr)), z.indices, z.data[:, None]


def as_matrix(z: FactorRows, n_levels: int) -> sparse.csr_array:
    """Return Z, (n, levels * k), with each level's k columns side by side."""
    if not isinstance(z, Membership):
        return z
    n = len(z.codes)
    values = np.ones((n, 1)) if z.values is None else z.values
    k = values.shape[1]
    columns = np.maximum(z.codes, 0)[:, None] * k + np.arange(k, dtype=z.codes.dtype)
    parts = ((values * (z.codes >= 0)[:, None]).ravel(), columns.ravel(), np.arange(n + 1) * k)
    return sparse.csr_array(parts, shape=(n, n_levels * k))


def random_part(z: FactorRows, effects: Array) -> Array:
    """Return Z b, (n, ...), for effects (levels, k, ...). An unseen level adds nothing."""
    if not isinstance(z, Membership):
        return z @ effects[:, 0]
    # Code -1 picks the row of zeros at the end.
    return picked_effects(z, np.concatenate([effects, np.zeros_like(effects[:1])]))


def picked_effects(z: Membership, effects: Array) -> Array:
    """Return Z b where code -1 means the last level."""
    picked = effects.take(z.codes, axis=0)
    return picked[:, 0] if z.values is None else np.einsum("nk,nk...->n...", z.values, picked)
