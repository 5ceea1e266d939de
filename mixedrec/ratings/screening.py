"""Finding raters who answer at random, reverse the scale, or always give one score.

Each score y is set against the *consensus* m, which is the shrunken mean of the other raters of its target.
A rater's scores follow y = a + b m + e, with the level a free, so that harshness is never a fault:

    honest      b near k and Var(e) near the usual one, within the spread that the trusted raters show
    reversed    b near -1, and the same Var(e)
    random      b = 0, and Var(e) loosely near the variance of all scores

k is 1, or less for a rater so near an end of the scale that it squeezes their scores. The evidence against
a rater is the log Bayes factor of the last two to the first. For an honest rater it has some mean -D, and a
variance near 2 D, which gives the limit beyond which a rater is flagged. Doubtful raters then count less in
the consensus, and all are judged again, so that they hide no others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.estimators.traits import level_means, value_per_level
from mixedrec.ratings.factors import codes_of
from mixedrec.ratings.sheet import ScoreSheet
from mixedrec.ratings.targets import fit_of_table, rater_codes, rater_ids, target_and_rater
from mixedrec.solver import Array, Codes, Gaussian

REASONS = {
    "random": "scores unrelated to the other raters'",
    "reversed": "scores that run against the other raters'",
    "constant": "one score for all, or nearly all",
}
# The limit is this many SDs above an honest rater's evidence. Where D is small, the evidence is too far from
# normal for that, and must reach fixed odds.
_LIMIT, _SMALL_D, _FIXED_ODDS = 2.2, 2.2, 30.0
# Honest raters' slopes have at least this SD. The belief about a rater's noise is worth at most this many
# scores, and that about a random rater's this many.
_LEAST_SLOPE_SD, _MOST_HONEST_DF, _RANDOM_DF = 0.2, 24.0, 4.0
# An agreement with a one-sided p below this shows that the scores are not random, however noisy.
_CLEAR_AGREEMENT = 0.005
# A run of one score is flagged below this chance, where an honest rater repeats it at least this often.
_RUN_CHANCE, _REPEAT_CHANCE = 1e-3, 0.6
_NEARLY_ALL = 0.9
_FEWEST_TO_JUDGE, _MOST_ROUNDS = 5, 12


def screen_raters(
    fit: Fitted | pd.DataFrame, target: str | None = None, rater: str | None = None
) -> pd.DataFrame:
    """Flag raters who answer at random, reverse the scale, or always give one score. Nobody is dropped.

    Parameters
    ----------
    fit : results or DataFrame
        A fit that holds its rows, or a table of ratings. Rows that repeat a pair count as one rating, their
        mean. A Gaussian fit's covariates are taken out where they vary within a target.
    target, rater : str, optional
        As in `reliability`.

    Returns
    -------
    DataFrame
        By rater, with the flagged first: the ``n`` targets rated, the ``bias`` (the mean gap to the other
        raters' consensus), the ``sd`` of that gap, the ``agreement`` (the correlation with the consensus),
        ``flagged``, and the ``reason``: "random", "reversed", "constant" or "".

    Examples
    --------
    >>> import mixedrec as mr
    >>> list(mr.screen_raters(mr.simulate()))
    ['n', 'bias', 'sd', 'agreement', 'flagged', 'reason']
    """
    if isinstance(fit, pd.DataFrame):
        fit, target, rater = fit_of_table(fit, target, rater)
    record, design = as_fitted(fit, "Screening").record, fit.design
    target, rater = target_and_rater(design, record, target, rater)
    if rater is None:
        raise MixedrecError(f"Screening needs raters, and the model has only {target}. Add (1 | rater).")
    rows, own = design.rows, record.factor_index(target)
    targets, raters, adjusted = codes_of(rows, own), rater_codes(design, rater), rows.y
    if isinstance(record.family, Gaussian):
        size = len(record.counts[own])
        varies = np.array([value_per_level(targets, size, column) is None for column in rows.x.T], dtype=bool)
        shift = rows.y - rows.y_less_offset + rows.x @ (record.predictor.beta * varies)
        adjusted = rows.y - (shift - shift.mean())
    table = screen(ScoreSheet(targets, raters, rows.y), adjusted, target)
    table = table.set_axis(rater_ids(design, rater))
    return table.sort_values("flagged", ascending=False, kind="stable")


def screen(raw: ScoreSheet, adjusted: Array, target: str = "target") -> pd.DataFrame:
    """Return the table of `screen_raters`, by code. `adjusted` are the scores without their covariates."""
    sheet = ScoreSheet(raw.targets, raw.raters, adjusted - raw.scores.mean()).merged()
    assert sheet.raters is not None
    if np.bincount(sheet.targets).max() < 2:
        raise MixedrecError(f"No {target} has a second rater, so there is nobody to compare a rater with.")
    n = np.bincount(sheet.raters)
    usual_share, constant = _runs(raw, n)
    panel = _Panel(sheet.targets, sheet.raters, sheet.scores, n, float(np.ptp(raw.scores)) or 1.0)
    ends = raw.scores.min() - raw.scores.mean(), raw.scores.max() - raw.scores.mean()
    trust, bias = np.where(constant, 1e-6, 1.0), panel.by_rater(sheet.scores) / (n + 2)
    for done in range(_MOST_ROUNDS):
        lines = panel.lines(trust, bias)
        excess, backward = lines.judge(trust, ends, widen=done > 1)
        earlier, trust = trust, np.where(constant, 0, special.expit(-excess)) + 1e-6
        bias = lines.gap * n / (n + 2)
        if done > 1 and abs(trust - earlier).max() < 0.05:
            break
    flagged = constant | (excess > 0)
    kinds = [~flagged, constant | (usual_share >= _NEARLY_ALL), backward]
    reason = np.select(kinds, ["", "constant", "reversed"], "random")
    columns = {"n": n, "bias": lines.gap, "sd": lines.sd, "agreement": lines.correlation}
    return pd.DataFrame(columns | {"flagged": flagged, "reason": reason})


def _runs(raw: ScoreSheet, n: Codes) -> tuple[Array, np.ndarray]:
    """Return the share of each rater's commonest score, and whether it is their only one, beyond chance."""
    assert raw.raters is not None
    codes, values = pd.factorize(raw.scores)
    cells, keys = pd.factorize(raw.raters.astype(np.int64) * len(values) + codes)
    most, rows = np.zeros(len(n)), np.bincount(raw.raters)
    np.maximum.at(most, keys // len(values), np.bincount(cells) * 1.0)
    # A score that the others give to the same targets is no sign of anything.
    at = np.flatnonzero((most == rows)[raw.raters])
    cells = pd.factorize(raw.targets.astype(np.int64) * len(values) + codes)[0]
    alike = np.bincount(cells)[cells[at]] - 1 + np.bincount(codes)[codes[at]] / len(codes)
    chance = np.maximum(alike / np.bincount(raw.targets)[raw.targets[at]], _REPEAT_CHANCE)
    mean_log = np.bincount(raw.raters[at], np.log(chance), len(n)) / rows
    return most / rows, mean_log * (n - 1) < np.log(_RUN_CHANCE)


@dataclass(frozen=True)
class _Panel:
    """One centred score for each pair of target and rater. `n` counts each rater's."""

    targets: Codes
    raters: Codes
    y: Array
    n: Codes
    span: float

    def by_rater(self, values: Array) -> Array:
        return np.bincount(self.raters, values, len(self.n)).astype(float, copy=False)

    def lines(self, trust: Array, bias: Array) -> _Lines:
        """Set each rater against the others, who count by their `trust` and without their `bias`."""
        targets, weight, rest = self.targets, trust[self.raters], self.y - bias[self.raters]
        centre = np.average(rest, weights=weight)
        rest -= centre
        weighted = weight * rest
        totals, sizes = np.bincount(targets, weighted)[targets], np.bincount(targets, weight)[targets]
        others, others_size = totals - weighted, np.maximum(sizes - weight, 0)
        total = max(float(weighted @ rest / weight.sum()), 1e-12 * self.span**2)
        # The targets' variance is the covariance of two raters' scores.
        covariance = (weighted / sizes) @ others / max(float((weight / sizes) @ others_size), 1e-300)
        signal = float(np.clip(covariance, 1e-6 * total, 0.999 * total))
        precision = others_size + (total - signal) / signal
        m = others / precision + centre
        y_mean, m_mean = self.by_rater(self.y) / self.n, self.by_rater(m) / self.n
        y, m = self.y - y_mean[self.raters], m - m_mean[self.raters]
        noise = (total - signal) * (1 + level_means(self.raters, len(self.n), 1 / precision))
        sums = self.by_rater(m * m), self.by_rater(m * y), self.by_rater(y * y)
        return _Lines(self.n - 1.0, y_mean, y_mean - m_mean, *sums, noise, total)


@dataclass(frozen=True)
class _Lines:
    """For each rater, the sums of squares and products of m and y about their means.

    `noise` is the variance of y - m for an honest rater of those targets, and `total` that of y.
    """

    df: Array
    mean: Array
    gap: Array
    mm: Array
    my: Array
    yy: Array
    noise: Array
    total: float
    slope_sd: float = _LEAST_SLOPE_SD
    honest_df: float = _MOST_HONEST_DF

    def squares(self, slope: Array | float) -> Array:
        return np.maximum(self.yy - 2 * slope * self.my + slope**2 * self.mm, 0)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.squares(1.0) / np.where(self.df > 0, self.df, np.nan))

    @property
    def correlation(self) -> Array:
        varies = (np.minimum(self.mm, self.yy) > 1e-20 * self.total) & (self.df > 1)
        return np.clip(self.my / np.sqrt(np.where(varies, self.mm * self.yy, np.nan)), -1, 1)

    def judge(self, trust: Array, ends: tuple[float, float], widen: bool) -> tuple[Array, np.ndarray]:
        """Return how far the evidence against each rater passes the limit, and if it is for "reversed"."""
        room = self._room(ends)
        room = np.minimum(room / np.average(room, weights=trust * (self.df + 1)), 1)
        excess, backward = np.full(len(room), -np.inf), np.zeros(len(room), dtype=bool)
        at = np.flatnonzero(self.df + 1 >= _FEWEST_TO_JUDGE)
        judged = replace(self, **{name: own[at] for name, own in vars(self).items() if np.ndim(own)})
        excess[at], backward[at] = judged._excess(trust[at], room[at], widen)
        return excess, backward

    def _excess(self, trust: Array, room: Array, widen: bool) -> tuple[Array, np.ndarray]:
        lines = self._widened(trust, room) if widen else self
        random, backward = lines._evidence(room)
        typical = replace(lines, my=room * self.mm, yy=room * (room * self.mm + self.df * self.noise))
        usual = np.maximum(-np.logaddexp(*typical._evidence(room)), 0)
        limit = np.maximum(_LIMIT * np.sqrt(2 * usual) - usual, 0)
        limit[usual < _SMALL_D] = np.log(_FIXED_ODDS)
        r, df = np.nan_to_num(self.correlation), np.maximum(self.df - 1, 1)
        agrees = special.stdtr(df, -r * np.sqrt(df / np.maximum(1 - r**2, 1e-12))) < _CLEAR_AGREEMENT
        # Without a consensus that varies, noise alone would pass for randomness.
        blind = self.mm < 0.02 * self.df * self.total
        return np.where(agrees | blind, -np.inf, np.logaddexp(random, backward) - limit), backward > random

    def _widened(self, trust: Array, room: Array) -> _Lines:
        """Allow honest raters to differ as much as the trusted ones do, beyond what chance explains."""
        known = (self.df >= 8) & (np.minimum(self.mm, self.yy) > 1e-3 * self.df * self.total)
        if trust[known].sum() < 5:
            return self
        df, mm, slope = self.df[known] - 1, self.mm[known], self.my / np.maximum(self.mm, 1e-300)
        variance = np.maximum(self.squares(slope)[known] / df, 1e-3 * self.total)
        room, noise, trust = room[known], self.noise[known], trust[known]
        slopes = _excess_variance(slope[known] / room, noise / (mm * room), trust)
        logs = _excess_variance(np.log(variance / (room * noise)), 2 / (df - 1), trust)
        slope_sd = np.sqrt(max(slopes, _LEAST_SLOPE_SD**2))
        return replace(self, slope_sd=slope_sd, honest_df=max(2 / max(logs, 2 / _MOST_HONEST_DF), _RANDOM_DF))

    def _evidence(self, room: Array) -> tuple[Array, Array]:
        """Return the logs of the Bayes factors of "random" and of "reversed" to "honest"."""
        honest = self._along(room, room * self.noise)
        random = _log_likelihood(self.yy, self.df, room * self.total, _RANDOM_DF)
        return random - honest, self._along(-np.ones_like(room), self.noise) - honest

    def _room(self, ends: tuple[float, float]) -> Array:
        """Return the share of a normal score that stays within the scale, given the clipped score's mean."""
        sd = np.sqrt(self.total)
        centres = np.linspace(ends[0] - 3 * sd, ends[1] + 3 * sd, 200)
        z = (centres - np.array(ends)[:, None]) / sd
        beyond = sd * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        inside = special.ndtr(z[0]) - special.ndtr(z[1])
        return np.maximum(np.interp(self.mean, ends[0] + beyond[0] - beyond[1], inside), 0.01)

    def _along(self, slope: Array, noise: Array) -> Array:
        """Return the log-likelihood where b is near `slope`, by Laplace's approximation in b."""
        spread = (self.slope_sd * slope) ** 2
        least = self.squares(self.my / np.maximum(self.mm, 1e-12 * self.total))
        variance = (self.honest_df * noise + least) / (self.honest_df + self.df)
        best = (slope * variance + spread * self.my) / (variance + spread * self.mm)
        penalty = (best - slope) ** 2 / spread + np.log1p(spread * self.mm / variance)
        return _log_likelihood(self.squares(best), self.df, noise, self.honest_df) - penalty / 2


def _excess_variance(values: Array, errors: Array, trust: Array) -> float:
    weights = trust / (errors + _LEAST_SLOPE_SD**2) ** 2
    return float(np.average((values - np.average(values, weights=weights)) ** 2 - errors, weights=weights))


def _log_likelihood(squares: Array, df: Array, variance: Array, prior_df: float) -> Array:
    """Of normal errors whose variance has a scaled inverse chi-squared prior, up to a constant in `df`."""
    prior, half = prior_df * variance, (prior_df + df) / 2
    gammas = special.gammaln(half) - special.gammaln(prior_df / 2)
    return gammas + prior_df / 2 * np.log(prior) - half * np.log(prior + squares)
