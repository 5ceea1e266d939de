import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.formula import build_design

TEAMS = [f"t{i:02}" for i in range(15)]


@pytest.fixture
def games():
    rng, n = np.random.default_rng(1), 300
    home = rng.integers(0, 14, n)
    away, strength = (home + rng.integers(1, 15, n)) % 15, rng.normal(size=15)
    y = 0.3 + strength[home] - 0.5 * strength[away] + rng.normal(size=n)
    teams = np.array(TEAMS)
    return pd.DataFrame(
        {"y": y, "a": pd.Categorical(teams[home]), "b": teams[away], "p": rng.integers(0, 3, n)}
    )


@pytest.mark.parametrize("solver", ["exact", "iterative"])
@pytest.mark.parametrize(("name", "shares"), [("vs(a, b)", (1, -1)), ("mm(a, b)", (0.5, 0.5))])
def test_fits_match_the_dense_formula(games, solver, name, shares, tmp_path):
    z = sum(s * (games[c].to_numpy(str)[:, None] == TEAMS) for s, c in zip(shares, "ab", strict=True))
    y, ones = games.y.to_numpy(), np.ones(len(games))
    fit = mr.mixedlm(f"y ~ 1 + (1 | {name})", games).fit(reml=False, solver=solver)
    variance = fit.varcorr[name].iloc[0, 0]
    inverse = np.linalg.inv(variance * z @ z.T + fit.scale * np.eye(len(y)))
    mean = ones @ inverse @ y / inverse.sum()
    scores = z.T @ inverse @ (y - mean)
    # At the maximum, the likelihood is flat in the variance.
    assert_allclose(scores @ scores, np.trace(z.T @ inverse @ z), rtol=1e-3 if solver == "exact" else 0.03)
    fit.save(tmp_path / "model.zip")
    for model in fit, mr.load(tmp_path / "model.zip"):
        assert_allclose(model.effects().loc[TEAMS, "estimate"], variance * scores, atol=1e-4)
        assert_allclose(model.predict(games), mean + variance * z @ scores, atol=1e-4)


def test_missing_and_unseen_members():
    data = pd.DataFrame({"y": [1.0, 2, 3, 4], "a": [1, 2, None, 3], "b": ["2", None, None, "3"]})
    design = build_design("y ~ (1 | mm(a, b))", data)
    assert design.n_dropped == 1
    assert_allclose(design.rows.z[0].toarray(), [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])
    new, factor = {"a": [1, 8, 8, None], "b": [9, 9, 8, None]}, design.spec.random[0]
    assert_allclose(factor.encode(new).sum(axis=1), [0.5, 0, 0, 0])
    assert_allclose(factor.unseen_squares(new), [0.25, 0.5, 1, 1])


def test_interactions(games):
    design = build_design("y ~ (1 | vs(a,b):p)", games)
    factor, z = design.spec.random[0], design.rows.z[0].toarray()
    assert factor.name == "vs(a, b):p"
    for side, pick in (("a", z.argmax), ("b", z.argmin)):
        assert factor.levels[pick(axis=1)].tolist() == list(zip(games[side], games.p, strict=True))
    assert_allclose(factor.encode(games).toarray(), z)
    assert_allclose(factor.unseen_squares({"a": ["t00", "new"], "b": "t01", "p": [7, 0]}), [2, 1])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("1 | vs(a, same)", "on both sides"),
        ("1 | vs(a, a)", "two different columns"),
        ("1 | vs(a, b, p)", "two different columns"),
        ("p | mm(a, b)", "no slopes"),
        ("1 | vs(a, b):mm(a, p)", "only one"),
    ],
)
def test_refusals(games, term, message):
    with pytest.raises(mr.MixedrecError, match=message):
        build_design(f"y ~ ({term})", games.assign(same=games.a))
