"""The one optimiser: Newton steps on unbounded Cholesky factors.

Each step writes G = U (S + D)(S + D)' U', where U and S^2 are G's current eigenvectors and eigenvalues,
largest first, and D is lower triangular within each term. That chart stays well conditioned as G turns
singular. The curvature in D is the average information carried through the chart, plus twice the slope;
secant updates supply what the average information lacks of the true Hessian. At a singular G the slope
must be positive semidefinite, and where it is not, the step leaves the boundary along its worst direction.
The extra parameters are their own chart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from mixedrec.solver.linalg.blocks import identity
from mixedrec.solver.problem.parameters import Parameters
from mixedrec.solver.rows import Array

MOST_STEPS = 200
_MOST_HALVINGS = 25
_MOST_GROWTH = 4.0
_MOST_EXTRA_CHANGE = 2.0
# Secant updates need a nearly quadratic deviance: a small decrement, or a step of a small share of the root.
_SECANT_DECREMENT, _SECANT_SHARE = 2.0, 0.15
_SAFE_LENGTH, _MOST_LENGTHENING = 1.0, 5.0
_ROUNDING = 1e-11


class Evaluation(Protocol):
    """A deviance at one vector of parameters. It is None where only the derivatives are known.

    ``information`` approximates the Hessian, and is positive semidefinite.
    """

    @property
    def vector(self) -> Array: ...
    @property
    def deviance(self) -> float | None: ...
    @property
    def gradient(self) -> Array: ...
    @property
    def information(self) -> Array: ...


PointT = TypeVar("PointT", bound=Evaluation)


@dataclass(frozen=True)
class Step:
    """The path G(t) = (root + t change)(root + t change)' + t escape, with extras + t extra_change.

    ``decrement`` is twice the predicted fall in deviance: twice the squared distance, in standard errors,
    to the optimum. ``at_boundary`` marks the columns of the root that belong at zero, and ``response``
    maps an error in the gradient to one in the optimum, in standard errors.
    """

    parameters: Parameters
    root: Array
    extras: Array
    at_boundary: np.ndarray
    response: Array
    decrement: float
    change: Array | float = 0.0
    extra_change: Array | float = 0.0
    escape: Array | float = 0.0

    @property
    def share(self) -> float:
        """The largest change in an extra, or in a column of the root beside its length."""
        lengths = np.linalg.norm(self.root, axis=0)
        lengths[self.at_boundary | (lengths == 0)] = np.inf
        changes = np.linalg.norm(np.broadcast_to(self.change, self.root.shape), axis=0) / lengths
        return float(abs(np.append(changes, self.extra_change)).max())

    def at(self, t: float) -> Array:
        return self._vector(self.root + t * self.change, t)

    def landing(self) -> Array:
        """The end of the path, with the boundary met exactly."""
        return self._vector((self.root + self.change) * ~self.at_boundary, 1)

    def _vector(self, root: Array, t: float) -> Array:
        theta = self.parameters.pack(root @ root.T + t * self.escape)
        return np.concatenate([theta, self.extras + t * self.extra_change])


@dataclass(frozen=True)
class Descent(Generic[PointT]):
    """Where a search stopped, the step it would take next, and the learnt correction to the information."""

    point: PointT
    step: Step
    converged: bool
    n_steps: int
    correction: Array


@dataclass(frozen=True)
class Chart:
    """U, S^2, U' slope U, the derivative of the parameters in D, and the curvature that the chart adds."""

    parameters: Parameters
    axes: Array
    values: Array
    turned_slope: Array
    jacobian: Array
    bending: Array

    @classmethod
    def at(cls, point: Evaluation, parameters: Parameters) -> Chart:
        a, b, theta = parameters.rows, parameters.columns, slice(parameters.size)
        values, axes = parameters.eigen(parameters.matrix(point.vector))
        values = np.maximum(values, 0)
        upper, lower = axes[a], axes[b]
        turned = axes.T @ parameters.slope(point.gradient) @ axes
        jacobian, bending = identity(parameters.length).copy(), np.zeros((parameters.length,) * 2)
        jacobian[theta, theta] = (upper[:, a] * lower[:, b] + upper[:, b] * lower[:, a]) * np.sqrt(values[b])
        bending[theta, theta] = 2 * turned[a][:, a] * parameters.same_column
        return cls(parameters, axes, values, turned, jacobian, bending)

    def moved(self, origin: Evaluation, move: Array) -> Array:
        """Return the parameters after a move in D and the extras."""
        root, size = self._root(move), self.parameters.size
        return np.concatenate([self.parameters.pack(root @ root.T), origin.vector[size:] + move[size:]])

    def gradient(self, point: Evaluation, move: Array) -> Array:
        """Return the gradient in D and the extras, at the point that ``move`` led to."""
        turned = 2 * self.axes.T @ self.parameters.slope(point.gradient) @ self._root(move)
        return np.concatenate([self.parameters.pack(turned), point.gradient[self.parameters.size :]])

    def _root(self, move: Array) -> Array:
        return self.axes @ (np.diag(np.sqrt(self.values)) + np.tril(self.parameters.matrix(move)))


def eigenvalue_precisions(point: Evaluation, parameters: Parameters) -> tuple[Array, Array, Array]:
    """Return G's eigenvalues and axes, and one over each eigenvalue's standard error were the rest known."""
    values, axes = parameters.eigen(parameters.matrix(point.vector))
    pieces = parameters.pack(axes.T[:, :, None] * axes.T[:, None, :])
    information = point.information[: parameters.size, : parameters.size]
    return values, axes, np.sqrt(abs(np.vecdot(pieces @ information, pieces)) / 2)


def errors_from_zero(point: Evaluation, parameters: Parameters) -> Array:
    """Return how many of its standard errors each eigenvalue of G lies from zero."""
    values, _, precisions = eigenvalue_precisions(point, parameters)
    return np.maximum(values * precisions, 0)


def newton_step(
    point: Evaluation, parameters: Parameters, level_weight: Array, correction: Array | float = 0.0
) -> Step:
    a, b, size = parameters.rows, parameters.columns, parameters.size
    chart = Chart.at(point, parameters)
    axes, values, jacobian, bending = chart.axes, chart.values, chart.jacobian, chart.bending
    sizes = np.sqrt(values)
    gradient = point.gradient @ jacobian
    information = jacobian.T @ (point.information + correction) @ jacobian
    hessian = information + bending
    # Directions in which the likelihood is flat must not magnify rounding error.
    floor = np.full(parameters.length, 1e-12)
    floor[:size] /= values[a] + 1 / level_weight[a]
    units = (abs(information.diagonal()) + abs(bending.diagonal()) + floor) ** -0.5
    curvatures, directions = np.linalg.eigh(hessian * units * units[:, None])
    whitener = directions * units[:, None] / np.sqrt(np.maximum(abs(curvatures), 1e-9))
    whitened = gradient @ whitener
    decrement = float(whitened @ whitened)
    delta = -whitener @ whitened
    reach = np.full(parameters.length, _MOST_EXTRA_CHANGE)
    largest = np.empty_like(sizes)
    for term in parameters.terms:
        largest[term] = sizes[term.start]
    reach[:size] = _MOST_GROWTH * (largest + level_weight**-0.5)[a]
    delta /= max((abs(delta) / reach).max(), 1.0)
    at_boundary = abs(information.diagonal()[parameters.on_diagonal]) < 4 * chart.turned_slope.diagonal()
    here = parameters, axes * sizes, point.vector[size:], at_boundary, (jacobian @ whitener).T / np.sqrt(2)
    if curvatures[0] <= 0:
        escape, gain = _escape(point, parameters, level_weight)
        if gain > decrement:
            return Step(*here, float(gain), escape=escape)
    change = np.zeros_like(axes)
    change[a, b] = delta[:size]
    return Step(*here, decrement, axes @ change, delta[size:])


def _escape(point: Evaluation, parameters: Parameters, level_weight: Array) -> tuple[Array, float]:
    """Return the best rank-one addition to G, and its decrement."""
    relative, information = (
        parameters.matrix(point.vector),
        point.information[: parameters.size, : parameters.size],
    )
    slopes, axes = parameters.eigen(parameters.slope(point.gradient))
    best, best_gain = np.zeros_like(axes), 0.0
    for index in np.flatnonzero(slopes < 0):
        axis = axes[:, index]
        direction = parameters.pack(np.outer(axis, axis))
        longest = _MOST_GROWTH**2 * (axis @ relative @ axis + 1 / level_weight[index])
        # The floor is far below any real curvature, and keeps a flat direction from looking steep.
        curvature = max(direction @ information @ direction, -slopes[index] / longest, 1e-6 / longest**2)
        if (gain := slopes[index] ** 2 / curvature) > best_gain:
            best, best_gain = np.outer(axis, axis) * -slopes[index] / curvature, gain
    return best, best_gain


def minimise(
    criterion: Callable[[Array], PointT],
    point: PointT,
    parameters: Parameters,
    level_weight: Array,
    tolerance: float,
    *,
    correction: Array | None = None,
    learns_early: bool = False,
    known: Sequence[PointT] = (),
    on_step: Callable[[float], object] | None = None,
) -> Descent[PointT]:
    """Descend from ``point`` until the Newton decrement is below ``tolerance``.

    The search gives up, unconverged, on entering the basin of one of the ``known`` optima.
    """
    none = np.zeros((parameters.length, parameters.length))
    correction = none if correction is None else correction
    for n_steps in range(MOST_STEPS + 1):
        step = newton_step(point, parameters, level_weight, correction)
        if on_step is not None:
            on_step(step.decrement)
        if step.decrement < tolerance:
            return Descent(point, step, True, n_steps, correction)
        if n_steps == MOST_STEPS or any(_heads_for(other, point, step) for other in known):
            break
        first = 1.0
        # Without a deviance, the line search cannot see that a secant update has sent the step astray.
        if point.deviance is None and (length := _length(point, step)) > _SAFE_LENGTH:
            plain = _length(point, newton_step(point, parameters, level_weight))
            first = min(max(_SAFE_LENGTH, _MOST_LENGTHENING * plain) / length, 1)
        found = _line_search(criterion, point, step, first, 3 if correction is not none else _MOST_HALVINGS)
        if found is None:
            if correction is none:
                break
            correction = none
            continue
        near = step.decrement < _SECANT_DECREMENT or (learns_early and step.share < _SECANT_SHARE)
        correction = _secant(point, found, correction) if near else none
        point = found
    return Descent(point, step, False, n_steps, correction)


def _length(point: Evaluation, step: Step) -> float:
    """Return a step's length in standard errors."""
    moved = step.at(1) - point.vector
    return float(np.sqrt(abs(moved @ point.information @ moved) / 2))


def _line_search(
    criterion: Callable[[Array], PointT], point: PointT, step: Step, first: float, tries: int
) -> PointT | None:
    for halvings in range(tries):
        try:
            trial = criterion(step.at(first * 0.5**halvings))
            if trial.deviance is not None and point.deviance is not None:
                rise = trial.deviance - point.deviance
                if rise < 0:
                    return trial
                if rise > _ROUNDING * abs(point.deviance) and (step.decrement > 1e-5 or rise > 1e-5):
                    continue
            # Without values, or within their rounding error, the trapezoid rule measures the fall.
            if (point.gradient + trial.gradient) @ (trial.vector - point.vector) < 0:
                return trial
        except np.linalg.LinAlgError:
            continue
    return None


def _secant(old: Evaluation, new: Evaluation, correction: Array) -> Array:
    """Return the symmetric rank-one update that makes information + correction explain the last step."""
    moved = new.vector - old.vector
    information = (old.information + new.information) / 2
    missed = new.gradient - old.gradient - (information + correction) @ moved
    along = missed @ moved
    scale = abs(information.diagonal()) + 1e-300
    if along**2 <= 1e-4 * (missed**2 / scale).sum() * (moved**2 @ scale):
        return correction
    return correction + missed[:, None] * missed / along


def _heads_for(optimum: Evaluation, point: Evaluation, step: Step) -> bool:
    gap = step.at(1) - optimum.vector
    if gap @ optimum.information @ gap >= 0.01:
        return False
    if optimum.deviance is None or point.deviance is None:
        return True
    return 0 <= point.deviance - optimum.deviance < min(0.1, step.decrement)
