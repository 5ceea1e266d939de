"""Expectation propagation (Minka 2001): each site gives its row's eta the right mean and variance.

That needs the *cavity*, the variance c of a row's eta without its own site. With the site's precision tau and
eta's variance v, c = v / (1 - tau v). At the fixed point

    log L = sum over rows of (log Z + log(1 + tau c) / 2 + c g^2 / 2) - (log|V| + b'G^-1 b) / 2,

where Z integrates the row's likelihood against its cavity and g is tau times the working residual. Its slope
in G is then the Gaussian model's with the sites held, and its slope in the family's parameters that of log Z.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixedrec.solver.inverse.messages import Messages, Runs, find_runs
from mixedrec.solver.likelihood.posterior import EffectCovariance
from mixedrec.solver.responses.discrete import Discrete
from mixedrec.solver.responses.sites import Piece, Totals
from mixedrec.solver.rows import Array


@dataclass(frozen=True)
class ExactCavities:
    covariance: EffectCovariance

    def empty_totals(self) -> list[Array]:
        return []

    def renew(
        self, piece: Piece, memory: Any, family: Discrete, damping: float, totals: Totals
    ) -> tuple[float, Any]:
        from mixedrec.solver.responses.kernels import propagate

        variance = self.covariance.of_rows(piece.z, all_fitted=True)
        cavity = variance / np.maximum(1 - piece.rows[3] * variance, 1e-13)
        return propagate(*family.table, piece.rows, cavity, damping, totals.scores), None


@dataclass(frozen=True)
class PassedCavities:
    """Cavities by message passing, whose messages are renewed together with the sites."""

    messages: Messages

    def empty_totals(self) -> list[Array]:
        return self.messages.empty_sums()

    def renew(
        self,
        piece: Piece,
        memory: tuple[Runs, Array] | None,
        family: Discrete,
        damping: float,
        totals: Totals,
    ) -> tuple[float, Any]:
        from mixedrec.solver.responses.kernels import propagate

        tau, new_tau = piece.rows[3], piece.rows[5]
        runs, sent = memory or (find_runs(piece.z), None)
        sides = self.messages.addressed(runs.sides(piece.z))
        cavity, others = self.messages.cavities(sides, runs.total(tau) if sent is None else sent)
        value = propagate(*family.table, piece.rows, runs.by_row(cavity, tau), damping, totals.scores)
        return value, (runs, self.messages.send(sides, runs.total(new_tau), others, totals.own))
