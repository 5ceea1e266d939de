"""What changes when ratings on a short scale are taken as ordered categories, and not as numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mixedrec.estimators.generalized.families import FamilyChoice, choose_family
from mixedrec.estimators.traits import value_per_level
from mixedrec.formula import Design, ResponseCoding
from mixedrec.ratings.evaluation import evaluate
from mixedrec.ratings.factors import codes_of, main_factors, rows_of
from mixedrec.ratings.forecasts import categories_of
from mixedrec.ratings.scores import CrossValidation
from mixedrec.ratings.splits import LEFT_OUT, Fold, Split
from mixedrec.solver import Problem, fit_for_prediction, fit_generalized

MOST_ROWS, _MOST_CELLS = 200_000, 10_000_000
_MOST_ROWS_FOR_FOLDS, _FOLDS = 2_000, 5


@dataclass(frozen=True, eq=False)
class ScaleComparison:
    """The Gaussian and the ordinal model of one formula, on the `rows` of an ordinal `design`.

    On large data, those are all rows of some levels of the factor `sampled`, or without one any rows.
    """

    design: Design
    rows: np.ndarray
    sampled: str | None
    family: FamilyChoice
    seed: int

    @classmethod
    def of(cls, design: Design, family: FamilyChoice, seed: int) -> ScaleComparison | None:
        """None unless the response has a short scale. Weights and offsets mean other things in each model."""
        plain = design.rows.weights is None and design.rows.offset is None
        if (
            not plain
            or family.name not in ("gaussian", "ordinal")
            or (scale := categories_of(design)) is None
        ):
            return None
        if family.name == "gaussian":
            coding = ResponseCoding("ordinal", tuple(scale.tolist()), tuple(scale.tolist()))
            design = replace(design, spec=replace(design.spec, response_coding=coding))
            family = choose_family("ordinal")
        return cls(design, *sample_of_raters(design, np.random.default_rng(seed)), family, seed)

    def cross_validate(self) -> CrossValidation:
        """Test both models on five folds or, where the rows are many, on one of them."""
        split = quick_split(self.design, self.rows, self.seed)
        return evaluate(self.design, split, ["reml", "glmm"], {}, family=self.family, seed=self.seed)

    def ranks(self, factor: int) -> pd.DataFrame:
        """Return each level's rank by the ``gaussian`` and by the ``ordinal`` model, the highest first."""
        fold = Fold(self.design, (self.rows, self.rows[:1]), None)
        linked = Problem(fold.train, fold.factors, self.design.spec.response, linked=True)
        fits = {
            "gaussian": (fold.problem, fit_for_prediction(fold.problem, True, "auto", self.seed)),
            "ordinal": (
                linked,
                fit_generalized(linked, self.family.start(linked), seed=self.seed, quick=True),
            ),
        }
        codes, size = codes_of(fold.train, factor), fold.factors[factor].n_levels
        traits = [value_per_level(codes, size, column) for column in fold.train.x.T]
        x = np.column_stack([np.zeros(size) if own is None else own for own in traits])
        scores = {
            name: found.effects[factor][:, 0] + x[:, problem.scaling.kept] @ found.beta
            for name, (problem, found) in fits.items()
        }
        return pd.DataFrame(scores).round(10).rank(method="first", ascending=False)


def quick_split(design: Design, rows: np.ndarray, seed: int) -> Split:
    """Divide some rows into five folds, of which only one is tested where the rows are many."""
    folds = np.full(len(design.rows), LEFT_OUT, dtype=np.int8)
    folds[rows] = np.random.default_rng(seed).permutation(len(rows)) % _FOLDS
    return Split(folds, pd.RangeIndex(_FOLDS if len(rows) <= _MOST_ROWS_FOR_FOLDS else 1), "random")


def sample_of_raters(design: Design, rng: np.random.Generator) -> tuple[np.ndarray, str | None]:
    """Keep raters whole, since a sample of rows would leave each too few to show how they use the scale."""
    n, width = design.rows.x.shape
    most = min(MOST_ROWS, _MOST_CELLS // max(width, 1))
    if n <= most:
        return np.arange(n), None
    for factor in main_factors(design.spec)[:1]:
        counts = np.bincount(codes := codes_of(design.rows, factor))
        order = rng.permutation(len(counts))
        if len(chosen := order[counts[order].cumsum() <= most]) >= 100:
            return rows_of(codes, len(counts), chosen), design.spec.random[factor].name
    return np.sort(rng.choice(n, most, replace=False)), None
