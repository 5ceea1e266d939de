"""A latent fit's predictions for many pairs at once, as two matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators.record import Record
from mixedrec.solver import Array, Codes


class BlockPredictor:
    """Each factor's tables have a row per level, and a last one for an unseen level."""

    def __init__(self, record: Record, level_covariances: Sequence[Array]) -> None:
        if (taste := record.taste) is None:
            raise MixedrecError("predict_block needs a fit by mr.latent. Use predict.")
        effects = [np.append(record.effects[f], taste.unseen_effects[f]) for f in (0, 1)]
        effects[0] += record.beta[0]
        doubts = [np.append(level_covariances[f], record.covariances[f]) for f in (0, 1)]
        self._means = _with_sums(taste.means, effects)
        self._variances = _with_sums(taste.variance_parts, doubts)

    def predict(self, factor: int, levels: Codes) -> tuple[Array, Array]:
        means, variances = (
            own[factor][levels] @ own[1 - factor][:-1].T for own in (self._means, self._variances)
        )
        return means, variances


def _with_sums(tables: Sequence[Array], added: Sequence[Array]) -> tuple[Array, Array]:
    """Widen two tables, so that the product of two rows gains the entry of `added` of each."""
    first, second = added
    return np.c_[tables[0], first, np.ones_like(first)], np.c_[tables[1], np.ones_like(second), second]
