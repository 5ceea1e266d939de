"""Profile-likelihood intervals.

A limit is where zeta, the square root of the rise in the profiled ML deviance, reaches the normal quantile.
zeta is nearly linear in a coefficient, an SD or a correlation, and each held fit yields its derivative, so
Newton's method needs about three fits per limit, each started from the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

from mixedrec.data.roles import list_names
from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.inference.contrasts import require_level
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.held import Coefficient, Correlation, Deviation, Held, Quantity
from mixedrec.inference.variances import spread_names, undetermined
from mixedrec.solver.criterion import Point
from mixedrec.solver.newton import minimise
from mixedrec.solver.threads import blas_threads

_MOST_FITS = 60
_CLOSE_ZETA = 3e-3
_DECREMENT = 1e-5
_STALLED = 2e-3
# The penalty's curvature over the profile's: higher lands nearer the target, but takes more steps.
_STIFFNESS = 8.0


def profile_intervals(fit: MixedFit, alpha: float, which: str | Sequence[str] | None) -> pd.DataFrame:
    require_level(alpha)
    spec, problem = fit.design.spec, fit.problem
    parameters, scaling = problem.parameters, problem.scaling
    if fit.estimates.probing is not None and problem.coupling is not None:
        raise MixedrecError(
            'profile_ci needs exact likelihoods, and this fit used the iterative solver. Fit with solver="exact", '
            "or use conf_int(), variance_table() or bootstrap()."
        )
    random = spread_names(spec, parameters)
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
            return np.sort(unit * (search(Coefficient(row[:-1])) - row[-1]))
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
        found = [limits(index) for index in tqdm(chosen, "Profiling", disable=None, delay=1, leave=False)]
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
    return np.array([_limit(fit, name, level, quantity, side) for side in (-1, 1)])


def _limit(fit: MixedFit, name: str, level: float, quantity: Quantity, side: int) -> float:
    """Search outwards from the estimate. x is the quantity as reported, and psi is x to its ``power``."""
    point, power = fit.posterior.point, quantity.power
    lowest, bound = point.deviance, quantity.bounds[side > 0]
    psi, se = quantity.estimate(point, fit.expected_covariance)
    start = inside = psi ** (1 / power)
    if power == 2:
        at_bound = side < 0 and psi < 1e-10 * se
        target = np.sqrt(psi + level * se) if side > 0 or at_bound else start / (1 + level * se / (2 * psi))
    else:
        se = se if np.isinf(bound) else min(max(se, 0.01), 1)
        at_bound, target = abs(bound - start) < 1e-9, start + side * level * se
    if at_bound:
        return bound
    outside = None
    if side * (target - bound) > 0:
        target = bound
    # The slope of zeta in psi, outwards.
    steepness = level / abs(target**power - psi)
    correction = None
    for _ in range(_MOST_FITS):
        hold = partial(
            quantity.held,
            target=target**power,
            rise=2 * side * level * steepness,
            stiffness=_STIFFNESS * steepness**2,
        )
        held, correction = _minimum(point, hold, correction, name)
        point, x, excess = held.point, held.value ** (1 / power), held.plain - lowest
        if excess < -0.01:
            raise ConvergenceError(
                f"Profiling {name} found a higher likelihood than the fit's, so there is a second peak. Use "
                "bootstrap(), or a simpler model."
            )
        zeta = np.sqrt(max(excess, 1e-12))
        rise = max(side * held.rise * power * x ** (power - 1), 1e-300)
        if zeta > level:
            outside = x
        else:
            inside, left = x, abs(bound - x)
            near = np.isfinite(bound) and left < 0.05 * abs(bound - start)
            if near and (excess + 3 * rise * left < level**2 or left < 1e-6 * abs(bound - start)):
                return bound
        target = x + side * (level - zeta) * 2 * zeta / rise
        if abs(zeta - level) < _CLOSE_ZETA and abs(target - x) < 0.01 * abs(x - start):
            return float(np.clip(target, *quantity.bounds))
        if outside is not None:
            if abs(outside - inside) < 1e-5 * abs(outside - start):
                return (inside + outside) / 2
            if not min(inside, outside) < target < max(inside, outside):
                target = (inside + outside) / 2
        else:
            reach = max(3 * abs(x - start), se ** (1 / power))
            target = float(np.clip(np.clip(target, x - reach, x + reach), *quantity.bounds))
        # On a flat stretch, keep the penalty stiff enough to reach the target.
        average = zeta / max(abs(held.value - psi), 1e-300)
        steepness = max(side * held.rise / (2 * zeta), average / 4) if zeta > 0.01 else steepness
    raise ConvergenceError(
        f"The profile of {name} did not reach its limit. Use bootstrap(), or a simpler model."
    )


def _minimum(
    start: Point, hold: partial[Held], correction: np.ndarray | None, name: str
) -> tuple[Held, np.ndarray]:
    problem, criterion = start.problem, start.criterion
    descent = minimise(
        lambda relative: hold(criterion(relative)),
        hold(start),
        problem.parameters,
        problem.level_weight,
        _DECREMENT,
        correction=correction,
    )
    if descent.step.decrement > _STALLED:
        raise ConvergenceError(f"A fit on the profile of {name} did not converge. Use bootstrap().")
    return descent.point, descent.correction
