"""A model's linear predictor for blocks of users and items, without encoding every pair.

It splits into a[user] + b[item] + c[user's class, item's class] + p[user]'q[item]. A class holds the IDs that
agree on the columns of the terms involving both sides, and p'q is the taste of a latent fit.
"""

from __future__ import annotations

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.ratings.catalogue import Catalogue
from mixedrec.solver import Array, Codes


class PairScores:
    """`general` is b, which holds the first user's scores without taste, and `offsets` is a."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, first = catalogue, np.zeros(1, dtype=int)
        self.general = catalogue.grid(first, np.arange(len(catalogue.items.ids)))[0]
        self.offsets = catalogue.grid(np.arange(len(catalogue.users.ids)), first)[:, 0] - self.general[0]
        if not (np.isfinite(self.general).all() and np.isfinite(self.offsets[catalogue.wanted]).all()):
            raise MixedrecError("The model has no prediction for some pairs. Check the covariates and at=.")
        columns = catalogue.interacting()
        self._classes = [side.classes(columns) for side in (catalogue.users, catalogue.items) if columns]
        p, q = catalogue.factors
        self.is_personal = bool(columns or p.shape[1])
        self._left = np.column_stack([p, self.offsets, np.ones(len(p))])
        self._right = np.column_stack([q, np.ones(len(q)), self.general])

    def block(self, users: Codes, items: Codes) -> Array:
        """Return the scores (users, items)."""
        scores = self._left[users] @ self._right[items].T
        return scores + self._interactions(users, items) if self._classes else scores

    def standardised(self, users: Codes, items: Codes, centre: float, unit: float) -> Array:
        """Return ``(block - centre) / unit`` in single precision, which is enough to rank by."""
        left, right = self._left[users] / unit, self._right[items]
        right[:, -1] -= centre
        scores = left.astype(np.float32) @ right.astype(np.float32).T
        if self._classes:
            scores += self._interactions(users, items) / unit
        return scores

    def _interactions(self, users: Codes, items: Codes) -> Array:
        (user_class, user_members), (item_class, item_members) = self._classes
        rows, own_row = np.unique(user_class[users], return_inverse=True)
        columns, own_column = np.unique(item_class[np.append(items, 0)], return_inverse=True)
        members = item_members[columns]
        terms = self._catalogue.grid(user_members[rows], members) - self.general[members]
        terms -= terms[:, own_column[-1:]]
        return terms[own_row].take(own_column[:-1], axis=1)
