"""What the solver is given: the shape of the random part, and rows as plain arrays.

The model is ``y = offset + X beta + sum_f Z_f b_f + e``. Each level of factor f has k effects with
covariance ``scale * G_f``, and ``Var(e) = scale / weights``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.floating]
Codes = NDArray[np.integer]


@dataclass(frozen=True)
class Factor:
    """A grouping factor, with all the random terms on it.

    ``terms`` holds the sizes of the diagonal blocks of G: ``(2,)`` for ``(x | g)`` and ``(1, 1)`` for
    ``(x || g)``. ``name`` and ``columns``, the names of the effects, are for messages. A generalized fit
    gives the first effect's SD a gamma prior of shape 2 if there is an ``sd_rate``.
    """

    name: str
    n_levels: int
    terms: tuple[int, ...] = (1,)
    columns: tuple[str, ...] = field(default=(), compare=False)
    sd_rate: float = 0.0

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


# A sparse (n, levels) matrix is a factor with one variance, and several signed memberships per row.
FactorRows: TypeAlias = Membership | sparse.csr_array


@dataclass(frozen=True)
class Rows:
    """Finite data: ``y`` (n,), ``x`` (n, p), one Z per factor, and positive ``weights`` (n,) or None.

    ``offset`` (n,) is a known part of the linear predictor. A binomial ``y`` is a share of ``trials`` (n,).
    The arrays may be read-only views; a lone intercept column is best a broadcast 1.
    """

    y: Array
    x: Array
    z: tuple[FactorRows, ...]
    weights: Array | None = None
    offset: Array | None = None
    trials: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __sizeof__(self) -> int:
        """Dask weighs data to decide what to move and what to spill."""
        arrays = [array for part in (self, *self.z) for array in vars(part).values()]
        return sum(
            array.nbytes for array in arrays if isinstance(array, np.ndarray) and any(array.strides[:1])
        )

    def __reduce__(self) -> tuple:
        # Pickling would write out every entry of a broadcast array.
        short = {name: a[:1].copy() for name in "yx" if (a := getattr(self, name)).strides[0] == 0}
        return _restore_rows, (type(self), len(self), vars(self) | short, list(short))

    def __getitem__(self, rows: slice | NDArray) -> Rows:
        z = tuple(own[rows] for own in self.z)
        n = len(z[0].codes) if z and isinstance(z[0], Membership) else len(self.y[rows])

        def picked(a: Any) -> Any:
            constant = a is not None and len(a) > 0 and a.strides[0] == 0
            return np.broadcast_to(a[0], (n, *a.shape[1:])) if constant else None if a is None else a[rows]

        return Rows(picked(self.y), picked(self.x), z, *map(picked, (self.weights, self.offset, self.trials)))

    @property
    def y_less_offset(self) -> Array:
        return self.y if self.offset is None else self.y - self.offset


def _restore_rows(kind: type[Rows], n: int, fields: dict[str, Any], shortened: list[str]) -> Rows:
    for name in shortened:
        fields[name] = np.broadcast_to(fields[name], (n, *fields[name].shape[1:]))
    return kind(**fields)


def entries(z: FactorRows) -> tuple[slice | Codes, Codes, Array | None]:
    """Return the rows, levels and values (entries, k) at which Z is not zero."""
    if isinstance(z, Membership):
        return slice(None), z.codes, z.values
    return np.repeat(np.arange(z.shape[0]), np.diff(z.indptr)), z.indices, z.data[:, None]


def memberships(z: FactorRows) -> list[Membership]:
    """Split Z into parts with one level per row. A row with fewer has a value of zero in the last parts."""
    if isinstance(z, Membership):
        return [z]
    lengths = np.diff(z.indptr)
    places = [np.minimum(z.indptr[:-1] + slot, z.nnz - 1) for slot in range(lengths.max(initial=0))]
    return [
        Membership(z.indices[at], (z.data[at] * (slot < lengths))[:, None]) for slot, at in enumerate(places)
    ]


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


def random_part(z: FactorRows, effects: Array, as_indexed: bool = False) -> Array:
    """Return Z b, (n, ...), for effects (levels, k, ...). An unseen level adds nothing.

    With ``as_indexed``, code -1 picks the last level instead, which spares a copy of the effects.
    """
    if not isinstance(z, Membership):
        return z @ effects[:, 0]
    if not as_indexed:
        effects = np.concatenate([effects, np.zeros_like(effects[:1])])  # the row that code -1 picks
    picked = effects.take(z.codes, axis=0)
    return picked[:, 0] if z.values is None else np.einsum("nk,nk...->n...", z.values, picked)


def take_out_effects(columns: Array, z: Sequence[FactorRows], effects: Sequence[Array]) -> Array:
    """Subtract Z b from columns (n, c) of fitted rows, in place, for each factor's b (levels, k, c)."""
    for own, effect in zip(z, effects, strict=True):
        columns -= random_part(own, effect, as_indexed=True)
    return columns
