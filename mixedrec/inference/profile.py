"""Profile-likelihood intervals.

A limit is where zeta, the square root of the rise in the profiled ML deviance, reaches the normal quantile.
zeta is nearly linear in a coefficient, an SD or a correlation, and each held fit yields its derivative, so
Newton's method needs about three fits per limit, each started from the last.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import ConvergenceError, MixedrecError, MixedrecWarning
from mixedrec.inference.contrasts import require_level
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.held import Coefficient, Correlation, Deviation, Quantity
from mixedrec.inference.variances import sd_names, undetermined
from mixedrec.progress import progress_bar
from mixedrec.solver import Point, blas_threads, minimise
from mixedrec.text import list_names

_MOST_FITS = 60
_CLOSE_ZETA = 3e-3
_DECREMENT = 1e-5
_STALLED = 2e-3
# The penalty's curvature over the profile's: higher lands nearer the target, but takes more steps.
_STIFFNESS = 8.0
_MOST_STIFFNESS = 5000.0


def profile_intervals(fit: MixedFit, alpha: float, which: str | Sequence[str] | None) -> pd.DataFrame:
    require_level(alpha)
    spec, problem = fit.design.spec, fit.problem
    parameters, scaling = problem.parameters, problem.scaling
    if fit.estimates.probing is not None and problem.coupling is not None:
        raise MixedrecError(
            "profile_ci needs exact likelihoods, and this fit used the iterative solver. Fit with "
            'solver="exact", or use conf_int(), variance_table() or bootstrap().'
        )
    random = sd_names(spec, parameters)
    names = random + [spec.fixed.names[column] for column in scaling.kept]
    chosen = _chosen(which, names, len(random))
    fit = fit.by_ml
    if not fit.estimates.converged:
        raise ConvergenceError("The ML fit did not converge, so there is no maximum to profile from.")
    unit, to_user, unknown = scaling.triangle[-1, -1], problem.theta_to_user, undetermined(fit)
    sd = abs(unit) * np.sqrt(scaling.mean_weight)
    variances = np.eye(parameters.size + 1)
    variances[:-1, :-1] = to_user

    @cache
    def limits(index: int) -> np.ndarray:
        search = partial(_interval, fit, names[index], -special.ndtri(alpha / 2))
        if index >= len(random):
            row = scaling.mixing[scaling.kept[index - len(random)]]
            return unit * (search(Coefficient(row[:-1])) - row[-1])[:: 1 if unit > 0 else -1]
        if index < parameters.size and unknown[index]:
            return np.full(2, np.nan)
        if index == parameters.size or parameters.rows[index] == parameters.columns[index]:
            return sd * search(Deviation(variances[index]))
        pair = parameters.on_diagonal[[parameters.rows[index], parameters.columns[index]]].tolist()
        # Where an SD may be zero, every correlation fits as well as any other.
        if min(limits(i)[0] for i in pair) == 0:
            return np.array([-1.0, 1.0])
        return search(Correlation(to_user[[index, *pair]]))

    with blas_threads(False):
        found = [limits(index) for index in progress_bar(chosen, desc="Profiling")]
    return pd.DataFrame(found, index=[names[index] for index in chosen], columns=["lower", "upper"])


def _chosen(which: str | Sequence[str] | None, names: list[str], n_random: int) -> list[int]:
    everything = list(range(len(names)))
    if which is None:
        return everything
    choices = {"random": everything[:n_random], "fixed": everything[n_random:]}
    choices |= {name: [i for i in everything if names[i] == name] for name in names}
    wanted = [which] if isinstance(which, str) else list(which)
    if unknown := [name for name in wanted if name not in choices]:
        raise MixedrecError(f"which= names {unknown[0]!r}. The choices are {list_names(list(choices))}.")
    return list(dict.fromkeys(index for name in wanted for index in choices[name]))


def _interval(fit: MixedFit, name: str, level: float, quantity: Quantity) -> np.ndarray:
    limits = np.full(2, np.nan)
    for index, side in enumerate((-1, 1)):
        try:
            limits[index] = _Search(fit, quantity, level, side).limit()
        except (ConvergenceError, np.linalg.LinAlgError) as error:
            message = f"A limit of {name} is NaN, because {error}. Use bootstrap(), or a simpler model."
            warnings.warn(message, MixedrecWarning, stacklevel=2)
    return limits


class _Knot(NamedTuple):
    """A point of the profile: the quantity as reported, zeta, and zeta's outward slope in psi."""

    point: Point
    x: float
    zeta: float
    steepness: float


class _Search:
    """The way from the estimate to one limit. psi is x to the quantity's ``power``."""

    def __init__(self, fit: MixedFit, quantity: Quantity, level: float, side: int) -> None:
        self.optimum, self.quantity, self.level, self.side = fit.posterior.point, quantity, level, side
        self.power, self.bound = quantity.power, quantity.bounds[side > 0]
        self.psi, self.se = quantity.estimate(self.optimum, fit.expected_covariance)
        self.start = self.psi ** (1 / self.power)
        self._stiffness = _STIFFNESS
        self._correction: np.ndarray | None = None

    def limit(self) -> float:
        level, start, power, bounds = self.level, self.start, self.power, self.quantity.bounds
        if abs(self.bound**power - self.psi) < 1e-9 * (self.se if power == 2 else 1):
            return self.bound
        target = self._first_target()
        steepness = level / abs(target**power - self.psi)
        inside, outside = _Knot(self.optimum, start, 0.0, steepness), None
        origin = knot = inside
        for _ in range(_MOST_FITS):
            last, knot = knot, self._fit_near(target, steepness, origin.point)
            # Where the profile is concave, a soft penalty lets the fit slide past its target.
            if last.zeta and target not in bounds and abs(knot.x - target) > 0.3 * abs(last.x - target):
                self._stiffness = min(5 * self._stiffness, _MOST_STIFFNESS)
            gap, slope = level - knot.zeta, knot.steepness * power * knot.x ** (power - 1)
            step = gap / max(slope, 1e-100)
            if abs(gap) < _CLOSE_ZETA and abs(step) < 0.01 * abs(knot.x - start):
                return float(np.clip(knot.x + self.side * step, *bounds))
            if gap < 0:
                outside = knot
            elif self._reaches_bound(knot, slope):
                return self.bound
            else:
                inside = knot
                # A long step can land on a poorer local optimum, and so only seem to be outside.
                if outside and self.side * (outside.x - knot.x) < 0.02 * min(step, abs(knot.x - start)):
                    outside = None
            reach = max(3 * abs(knot.x - start), self.se ** (1 / power))
            target = float(np.clip(knot.x + self.side * np.clip(step, -reach, reach), *bounds))
            origin = knot if gap > -0.1 else inside
            # On a flat stretch, the penalty must stay stiff enough to reach its target.
            steepness = max(knot.steepness, knot.zeta / (4 * abs(knot.x**power - self.psi) + 1e-100))
            steepness = steepness if knot.zeta > 0.01 else level / (abs(target**power - self.psi) + 1e-100)
            if outside and not 0 < (target - inside.x) / (outside.x - inside.x) < 1:
                target, origin = (inside.x + outside.x) / 2, inside
                chord = (outside.zeta - inside.zeta) / abs(outside.x**power - inside.x**power)
                steepness = max(chord, inside.steepness)
        raise ConvergenceError("the search along its profile did not end")

    def _first_target(self) -> float:
        reach = self.level * self.se
        if self.power == 2:
            return np.sqrt(self.psi + reach) if self.side > 0 else self.start / (1 + reach / (2 * self.psi))
        if np.isfinite(self.bound):
            reach = min(max(reach, 1e-6), 0.5, abs(self.bound - self.start))
        return self.start + self.side * reach

    def _reaches_bound(self, knot: _Knot, slope: float) -> bool:
        left, whole = abs(self.bound - knot.x), abs(self.bound - self.start)
        return left < 1e-6 * whole or (left < 0.05 * whole and knot.zeta + 3 * slope * left < self.level)

    def _fit_near(self, target: float, steepness: float, origin: Point) -> _Knot:
        problem, criterion = origin.problem, origin.criterion
        pull = (target**self.power, 2 * self.side * self.level * steepness, self._stiffness * steepness**2)
        descent = minimise(
            lambda vector: self.quantity.held(criterion.at(vector), *pull),
            self.quantity.held(origin, *pull),
            problem.parameters,
            problem.level_weight,
            _DECREMENT,
            correction=self._correction,
        )
        held, self._correction = descent.point, descent.correction
        if descent.step.decrement > _STALLED:
            raise ConvergenceError("a fit on its profile did not converge")
        assert self.optimum.deviance is not None
        if (excess := held.plain - self.optimum.deviance) < -0.01:
            raise ConvergenceError("its profile leads to a second, higher peak of the likelihood")
        zeta = np.sqrt(max(excess, 1e-12))
        return _Knot(
            held.point, held.value ** (1 / self.power), zeta, max(self.side * held.rise, 0) / (2 * zeta)
        )
