"""Whether a low-rank term for taste predicts held-out ratings better than the additive model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixedrec.estimators.latent.model import why_not_latent
from mixedrec.formula import Design
from mixedrec.ratings.evaluation import evaluate
from mixedrec.ratings.factors import codes_of, main_factors
from mixedrec.ratings.scales import quick_split, sample_of_raters
from mixedrec.ratings.scores import CrossValidation

# One fifth of fewer rows could hardly show a gain, and a small report should not wait for the sampler.
_FEWEST_ROWS = 2_500
# Fewer ratings than this tell next to nothing of a rater's taste, yet each rater costs the sampler as much.
_FEWEST_EACH = 5


@dataclass(frozen=True, eq=False)
class TasteTrial:
    """Both models' errors on a fifth of `n_rows` rows, which may be those of some levels of `sampled`."""

    validation: CrossValidation
    n_rows: int
    sampled: str | None

    @classmethod
    def of(cls, design: Design, seed: int) -> TasteTrial | None:
        """None where the rows are too few, in all or for each rater, or the formula cannot have taste."""
        if len(design.rows) < _FEWEST_ROWS or why_not_latent(design.spec, design.rows):
            return None
        counts = np.bincount(codes_of(design.rows, main_factors(design.spec)[0]))
        if 2 * counts[counts >= _FEWEST_EACH].sum() < len(design.rows):
            return None
        rows, sampled = sample_of_raters(design, np.random.default_rng(seed))
        validation = evaluate(design, quick_split(design, rows, seed), ["reml", "latent"], {}, seed=seed)
        return None if validation.skipped else cls(validation, len(rows), sampled)
