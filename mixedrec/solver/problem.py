"""A model and its rows, reduced to what every evaluation of the likelihood needs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mixedrec.solver.coupling import Coupling
from mixedrec.solver.identifiability import check_identified
from mixedrec.solver.layout import Layout
from mixedrec.solver.parameters import parameters_for
from mixedrec.solver.rows import Array, Factor, Membership, Rows
from mixedrec.solver.scaling import Scaling, find_scaling
from mixedrec.solver.shards import LocalRows, RowShards
from mixedrec.solver.sums import Sums, find_sums


class Problem:
    """Everything about a fit that does not depend on the variances. Costly parts are made on first use.

    Covariances inside the solver are *relative*: one block-diagonal matrix G, in the units of `Scaling`
    and divided by the residual variance. `to_relative` and `to_user` convert.
    """

    def __init__(self, rows: Rows | RowShards, factors: Sequence[Factor], response: str = "y") -> None:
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
        self.grouped = [index for index in candidates if index < len(factors)]
        self.eliminated = max(
            candidates, key=lambda i: self.all_factors[i].n_levels * self.all_factors[i].width
        )
        self.scaling: Scaling = find_scaling(rows, self.all_factors, response)
        self.n_rows = self.scaling.n_rows
        self.n_fixed = len(self.scaling.kept)

    @cached_property
    def sums(self) -> Sums:
        return find_sums(self.rows, self.all_factors, self.scaling)

    @cached_property
    def coupling(self) -> Coupling | None:
        """None where there is only one factor."""
        if len(self.all_factors) == 1:
            return None
        counts = self.sums.counts[self.eliminated]
        return Coupling(self.rows, self.all_factors, self.scaling, self.eliminated, counts)

    @property
    def built_coupling(self) -> Coupling | None:
        """The coupling if something has needed it already, for callers that would not build it."""
        return vars(self).get("coupling")

    @cached_property
    def layout(self) -> Layout:
        assert self.coupling is not None
        return Layout(self.coupling)

    @cached_property
    def level_weight(self) -> Array:
        """The mean of Z'WZ per level, for each row of G: a variance times this is signal over noise."""
        return np.repeat([self.n_rows / f.n_levels for f in self.factors], [f.width for f in self.factors])

    def check(self) -> None:
        """Raise a `MixedrecError` if the data cannot tell the variances apart."""
        check_identified(self)

    def with_response(self, y: Array) -> Problem:
        """Return the problem for another response of similar size, sharing all that rests on the design."""
        assert isinstance(self.rows, LocalRows)
        other = copy.copy(self)
        other.coupling = self.coupling
        other.rows = LocalRows(replace(self.rows.rows, y=y))
        other.__dict__.pop("sums", None)
        return other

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
