"""A long, thin design is solved exactly along its band."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.solver import Criterion, Membership, Posterior, Rows, estimates_at
from mixedrec.solver.inverse import choice
from mixedrec.solver.problem import layout


def movers(schools, formula="y ~ x + (1 | pupil) + (1 | teacher) + (1 | school)"):
    rng = np.random.default_rng(0)
    pupil = np.tile(np.arange(schools * 20), 3)
    school = np.clip(pupil // 20 + rng.choice([-1, 0, 1], len(pupil), p=[0.05, 0.9, 0.05]), 0, schools - 1)
    data = {"pupil": pupil, "school": school, "teacher": school * 8 + rng.integers(8, size=len(pupil))}
    y = sum(rng.normal(size=len(pupil))[codes] for codes in data.values()) + rng.normal(size=len(pupil))
    return mr.mixedlm(
        formula, data | {"y": y, "x": rng.normal(size=len(y))}, weights=rng.uniform(1, 3, len(y))
    )


@pytest.mark.parametrize("variances", [(1.0, 0.3, 2.0), (2.0, 0.0, 30.0)])
@pytest.mark.parametrize("term", ["1", "x"])
def test_stretches_give_what_one_dense_block_gives(variances, term, monkeypatch):
    def evaluate():
        model = movers(120, f"y ~ x + ({term} | pupil) + (1 | teacher) + (1 | school)")
        problem, rows = model.problem, model.design.rows
        point = Criterion(problem, True)(np.diag([0.5] * (term == "x") + list(variances)))
        posterior = Posterior(problem, estimates_at(point, point.deviance, 0.0, "exact", True, 0))
        rng = np.random.default_rng(1)
        z = tuple(Membership(np.roll(own.codes, rng.integers(600)), own.values) for own in rows.z)
        found = (
            posterior.prediction_variance(Rows(rows.y, rows.x, z)[::10]),
            posterior.prediction_variance(rows),
        )
        return problem.layout, (point.deviance, point.gradient, point.information, *found)

    banded, found = evaluate()
    monkeypatch.setattr(layout, "_WORTH_A_BORDER", np.inf)
    plain, expected = evaluate()
    assert len(banded.stretches) > 10 and not plain.stretches
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8)


def test_a_large_chain_is_not_mistaken_for_one_dense_block(monkeypatch):
    monkeypatch.setattr(choice, "_SAMPLED_ROWS", 60_000)
    fit = movers(1200).fit()
    assert (fit.solver, fit.llf_se) == ("exact", 0)
    assert_allclose(fit.vcomp, 1, atol=0.15)
