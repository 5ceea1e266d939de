"""A model and its rows, reduced to what every evaluation of the likelihood needs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from mixedrec.solver.parallel.shards import LocalRows, PlacedRows, RowShards, Shards
from mixedrec.solver.problem import sums
from mixedrec.solver.problem.coupling import Coupling, SortedRows, sort_rows
from mixedrec.solver.problem.filling import Filling
from mixedrec.solver.problem.layout import Layout
from mixedrec.solver.problem.parameters import parameters_for
from mixedrec.solver.problem.scaling import Scaling, find_scaling
from mixedrec.solver.problem.sums import Sums, find_sums
from mixedrec.solver.rows import Array, Factor, Membership, Rows

# One value for each row, in the model's order of rows, or a function that gives those of a shard.
RowValues = Array | Callable[[Rows], Array]
# All that rests on the weights or the response.
_VALUES = ("sums", "coupling", "filling", "log_weights")


class Problem:
    """Everything about a fit that does not depend on the variances. Costly parts are made on first use.

    The *structure* is found once: the units, the counts, which levels share rows, the exact solver's layout
    and the shards. Problems made by `reweighted` share it with their ``origin``, and refill only the values.

    Covariances inside the solver are *relative*: one block-diagonal matrix G, in the units of `Scaling`
    and divided by the residual variance. `to_relative` and `to_user` convert.
    """

    def __init__(
        self, rows: Rows | RowShards, factors: Sequence[Factor], response: str = "y", linked: bool = False
    ) -> None:
        """``linked`` says that the response is discrete, and reaches the solver through a link."""
        self.factors = tuple(factors)
        self.response = response
        self.parameters = parameters_for(tuple(factor.terms for factor in factors))
        candidates = list(range(len(factors)))
        self.all_factors = self.factors
        if isinstance(rows, Rows):
            candidates = [index for index, z in enumerate(rows.z) if isinstance(z, Membership)]
            if not candidates:
                # Nothing can be eliminated, so stand in a factor whose variance stays at zero.
                candidates = [len(factors)]
                self.all_factors = (*factors, Factor("", len(rows)))
                rows = replace(rows, z=(*rows.z, Membership(np.arange(len(rows)))))
            rows = LocalRows(rows)
        self.rows: RowShards = rows
        self.origin: Problem | None = None
        self.grouped = [index for index in candidates if index < len(factors)]
        self.eliminated = max(
            candidates, key=lambda i: self.all_factors[i].n_levels * self.all_factors[i].width
        )
        self.scaling: Scaling = find_scaling(rows, self.all_factors, response, linked)
        self.n_rows = self.scaling.n_rows
        self.n_fixed = len(self.scaling.kept)

    @cached_property
    def sums(self) -> Sums:
        if self.origin is None:
            return find_sums(self.rows, self.all_factors, self.scaling)
        sorted_by = self.eliminated if isinstance(self.rows, PlacedRows) else None
        return find_sums(self.rows, self.all_factors, self.scaling, self.origin.sums.counts, sorted_by)

    @cached_property
    def coupling(self) -> Coupling | None:
        """None where there is only one factor."""
        if len(self.all_factors) == 1:
            return None
        counts = (self.origin or self).sums.counts[self.eliminated]
        return Coupling(self.rows, self.all_factors, self.scaling, self.eliminated, counts)

    @cached_property
    def filling(self) -> Filling:
        assert self.coupling is not None
        return Filling(self.coupling, None if self.origin is None else self.origin.layout)

    @property
    def layout(self) -> Layout:
        return (self.origin or self).filling.layout

    @cached_property
    def log_weights(self) -> float:
        """The sum of the weights' logarithms, in the solver's units."""
        return self.rows.sum(sums.log_weights, self.scaling)

    @cached_property
    def sorted_rows(self) -> PlacedRows:
        """The rows as `SortedRows`, from which new weights fill the coupling in one pass."""
        counts = self.sums.counts[self.eliminated]
        placed, bounds = self.rows.by_level(self.eliminated, counts, whole=True)
        shards = placed.derive(sort_rows, self.all_factors, self.eliminated, each=list(pairwise(bounds)))
        return PlacedRows(shards, bounds, self.rows.local)

    def reweighted(self, weights: RowValues, y: RowValues | None = None) -> Problem:
        """Return the problem with other weights, and another response if given. Dask takes only functions."""
        assert self.rows.local or (callable(weights) and (y is None or callable(y)))
        return self.refilled((self.origin or self).sorted_rows.derive(_with_values, weights, y))

    def refilled(self, shards: Shards) -> Problem:
        """Return the problem on shards that were derived from `sorted_rows`, with new weights or y."""
        origin = self.origin or self
        other = copy.copy(origin)
        for name in _VALUES:
            vars(other).pop(name, None)
        other.origin, other.rows = origin, PlacedRows(shards, origin.sorted_rows.bounds, origin.rows.local)
        return other

    def with_response(self, y: Array) -> Problem:
        """Return the problem for another response of similar size, sharing all that rests on the design."""
        assert isinstance(self.rows, LocalRows)
        _ = self.coupling, self.log_weights
        other = copy.copy(self)
        other.rows = LocalRows(replace(self.rows.rows, y=y))
        for name in ("sums", "sorted_rows"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def level_weight(self) -> Array:
        """The mean of Z'WZ per level, for each row of G: a variance times this is signal over noise."""
        return np.repeat([self.n_rows / f.n_levels for f in self.factors], [f.width for f in self.factors])

    def to_relative(self, ratios: Sequence[Array]) -> Array:
        """Return G, given each factor's covariance over the residual variance in the user's units."""
        inverse = np.linalg.inv(self.parameters.join(self.scaling.whitening))
        return inverse @ self.parameters.join(ratios) @ inverse.T * self.scaling.mean_weight

    @cached_property
    def theta_to_user(self) -> Array:
        """The matrix that takes theta to the same entries of the matrices of `to_user`."""
        parameters = self.parameters
        units = (self.to_user(parameters.matrix(unit)) for unit in np.eye(parameters.size))
        return np.array([parameters.pack(parameters.join(blocks)) for blocks in units]).T

    def to_user(self, relative: Array) -> list[Array]:
        """Undo `to_relative`."""
        whitening = self.parameters.join(self.scaling.whitening)
        return self.parameters.split(whitening @ relative @ whitening.T / self.scaling.mean_weight)


def _with_values(rows: SortedRows, weights: RowValues, y: RowValues | None) -> SortedRows:
    def of_shard(values: RowValues) -> Array:
        return values(rows) if callable(values) else values.take(rows.source)

    return replace(rows, weights=of_shard(weights), y=rows.y if y is None else of_shard(y))
