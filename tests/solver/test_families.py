"""Each discrete family's probabilities, means and draws against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from mixedrec.solver import Binomial, Categorical, NegativeBinomial, Poisson
from tests.solver.discrete import FAMILIES, log_pmf

each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
seeded = settings(max_examples=40, derandomize=True, deadline=None)
means, variances = st.floats(-5, 5), st.floats(-6, 2.5).map(np.exp)
NORMAL = np.linspace(-14, 14, 4001)
CATEGORICAL = [name for name, own in FAMILIES.items() if isinstance(own, Categorical)]


def averaged(family, y, mean, variance, trials=1):
    """log p(y) for a normal eta, on a fine even grid."""
    with np.errstate(all="ignore"):
        values = np.nan_to_num(log_pmf(family, y, mean + variance**0.5 * NORMAL, trials), nan=-np.inf)
        return special.logsumexp(values + stats.norm.logpdf(NORMAL)) + np.log(NORMAL[1] - NORMAL[0])


def responses(draw, family):
    """Draw a family's own parameters, a response and its trials."""
    if isinstance(family, NegativeBinomial):
        family = replace(family, dispersion=np.exp(draw(st.floats(-2, 9))))
    if isinstance(family, Poisson):
        return family, float(draw(st.integers(0, 150))), 1
    if isinstance(family, Binomial):
        trials = draw(st.just(1) | st.integers(1, 60))
        return family, draw(st.integers(0, trials)) / trials, trials
    gaps = draw(st.lists(st.floats(0.01, 3), min_size=3, max_size=3))
    return replace(family, thresholds=np.cumsum(gaps) - 3), draw(st.sampled_from(list(family.categories))), 1


def ours(family, y, mean, variance, trials=1):
    return family.log_density(np.array([y]), np.array([mean]), variance, np.array([trials * 1.0]))[0]


@each_family
@seeded
@given(st.data(), means)
def test_log_density_of_a_known_eta(family, data, eta):
    family, y, trials = responses(data.draw, family)
    assert ours(family, y, eta, 0.0, trials) == pytest.approx(log_pmf(family, y, eta, trials), 1e-4, 1e-6)


@each_family
@seeded
@given(st.data(), means, variances)
def test_log_density_of_an_uncertain_eta(family, data, mean, variance):
    family, y, trials = responses(data.draw, family)
    shock = averaged(family, y, mean, variance, trials)
    if shock > -60:  # beyond this, the peak may be off the grid
        assert ours(family, y, mean, variance, trials) == pytest.approx(shock, 1e-3, 2e-3)


@pytest.mark.parametrize("count", [1e3, 1e6, 1e9])
def test_a_huge_count_pins_eta_down(count):
    expected = stats.lognorm.logpdf(count, 0.7, scale=0.8 * count)
    assert ours(Poisson(), count, np.log(0.8 * count), 0.49) == pytest.approx(expected, abs=3 / count + 1e-5)


@pytest.mark.parametrize("name", CATEGORICAL)
@seeded
@given(means, st.just(0.0) | variances)
def test_probabilities_and_mean_of_categories(name, mean, variance):
    family = FAMILIES[name]
    expected = np.exp([averaged(family, y, mean, variance) for y in family.categories])
    np.testing.assert_allclose(family.probabilities(np.array([mean]), variance), [expected], atol=1e-3)
    np.testing.assert_allclose(
        family.mean(np.array([mean]), variance), expected @ family.categories, atol=2e-3
    )


@pytest.mark.parametrize("name", ["poisson", "negative binomial"])
def test_mean_of_counts(name):
    family, counts = FAMILIES[name], np.arange(2000.0)

    def at(eta):
        return counts @ np.exp(log_pmf(family, counts, eta)) * stats.norm.pdf(eta, 0.4, 0.6)

    assert family.mean(np.array([0.4]), 0.36) == pytest.approx(integrate.quad(at, -4, 5)[0], rel=1e-6)


@each_family
@pytest.mark.parametrize("eta", [-0.8, 0.9])
def test_draws_follow_the_distribution(family, eta):
    n, trials = 20_000, 4 if isinstance(family, Binomial) else 1
    draws = family.simulate(np.full(n, eta), np.full(n, trials * 1.0), np.random.default_rng(0))
    values, counts = np.unique(draws, return_counts=True)
    expected = n * np.exp(log_pmf(family, values, eta, trials))
    assert expected.sum() > 0.999 * n
    assert (abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize(
    ("name", "noise"),
    [("logit", stats.logistic), ("ordinal probit", stats.norm), ("cloglog", stats.gumbel_r)],
)
def test_latent_noise(name, noise):
    assert FAMILIES[name].noise_variance(0.0, None) == pytest.approx(noise.var())


def test_an_unknown_category_is_impossible_and_a_missing_one_is_missing():
    found = FAMILIES["ordinal"].log_density(
        np.array([3.0, 9.0, np.nan, 2.0]), np.r_[0, 0, 0, np.nan], 1.0, None
    )
    np.testing.assert_array_equal(found, [-np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("name", ["ordinal", "ordinal probit"])
@pytest.mark.parametrize("shift", [-3000, 250])
def test_thresholds_far_from_zero(name, shift):
    family, eta = FAMILIES[name], np.array([-1.0, 2.0])
    moved = replace(family, thresholds=family.thresholds + shift)
    np.testing.assert_allclose(moved.probabilities(eta + shift, 0.5), family.probabilities(eta, 0.5))


@pytest.mark.parametrize("name", CATEGORICAL)
def test_an_outlying_eta_makes_an_outer_category_certain(name):
    found = FAMILIES[name].probabilities(np.array([-1e4, -210, 210, 1e4]), 1.0)
    np.testing.assert_allclose(found, np.eye(found.shape[1])[[0, 0, -1, -1]], atol=1e-12)
