"""How likely each user is to pick each item, learnt from who rated what and not from the ratings.

With X the users x items matrix of ones where there is a rating, and V its leading right singular vectors,
a user's picks are x V V' (PureSVD: Cremonesi, Koren and Turrin, 2010) plus each item's share of all ratings.
That share counts as one more pick, so a user with few ratings leans towards what is popular.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixedrec.solver import Array, Codes

_RANKS = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_SPARE_VECTORS, _POWER_STEPS = 16, 4
# The rank is chosen on this share of the rows of some users, among the most rated items.
_HELD_SHARE, _FEWEST_TESTERS, _MOST_TESTERS, _MOST_TESTED_ITEMS = 0.2, 20, 1000, 4000
# Lists longer than the usual ten give a steadier choice.
_TESTED_LENGTH = 30
# The vectors are learnt from a sample of users with about this many rows.
_MOST_ROWS = 4_000_000
# Where x V V' is negative, items keep this much of their share, so that they still have an order.
_FLOOR = 1e-3
_CELLS_PER_GROUP = 16


@dataclass(frozen=True, eq=False)
class Picks:
    """The items' `vectors` (items, rank + 1), of which the last column is their share of the ratings."""

    vectors: Array

    @classmethod
    def learn(cls, seen: sparse.csr_array, counts: Codes, seed: int) -> Picks:
        """`counts` are the items' numbers of ratings, which may include rows that `seen` lacks."""
        rng = np.random.default_rng(seed)
        users = np.flatnonzero(np.diff(seen.indptr))
        users = users[rng.random(len(users)) * seen.nnz < _MOST_ROWS]
        return cls._of(_chosen_vectors(seen[users].astype(np.float32), counts, rng), counts)

    @classmethod
    def _of(cls, vectors: Array, counts: Codes) -> Picks:
        shares = (counts + 0.5) / (counts + 0.5).sum()
        return cls(np.column_stack([vectors, shares]).astype(np.float32))

    @property
    def rank(self) -> int:
        return self.vectors.shape[1] - 1

    def profiles(self, seen: sparse.csr_array) -> Array:
        """Return a row for each user, whose product with an item's vector is the pick."""
        profiles = seen @ self.vectors
        profiles[:, -1] = 1
        return profiles

    def of_items(self, profiles: Array, items: Codes) -> Array:
        """Return the picks (users, items), which are positive and known up to a factor for each user."""
        vectors = self.vectors[items]
        picks = profiles @ vectors.T
        return np.maximum(picks, _FLOOR * vectors[:, -1], out=picks)

    def lengths(self) -> Array:
        """No pick exceeds the length of the user's profile times this length of the item."""
        return np.linalg.norm(self.vectors, axis=1)


def highest(values: Array, n: int) -> Codes:
    """Return the columns of each row's n highest values, the highest first."""
    rows, width = values.shape
    columns = np.broadcast_to(np.arange(width), values.shape)
    if (groups := width // _CELLS_PER_GROUP) > 2 * n:
        # The n highest lie in the n groups with the highest maxima, which are far cheaper to find.
        whole = groups * _CELLS_PER_GROUP
        maxima = values[:, :whole].reshape(rows, _CELLS_PER_GROUP, groups).max(axis=1)
        best = np.sort(maxima.argpartition(-n, axis=1)[:, -n:], axis=1)
        members = best[:, None, :] + np.arange(0, whole, groups)[:, None]
        columns = np.hstack([members.reshape(rows, -1), columns[:, whole:]])
        values = np.take_along_axis(values, columns, 1)
    top = np.sort(values.argpartition(-n, axis=1)[:, -n:], axis=1)
    top = np.take_along_axis(top, (-np.take_along_axis(values, top, 1)).argsort(axis=1, kind="stable"), 1)
    return np.take_along_axis(columns, top, 1)


def ndcg(hits: np.ndarray, n_relevant: Codes) -> Array:
    """Return each list's discounted hits (users, places), as a share of those of the best possible list."""
    discounts = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return hits @ discounts / discounts.cumsum()[np.minimum(n_relevant, len(discounts)) - 1]


def _chosen_vectors(seen: sparse.csr_array, counts: Codes, rng: np.random.Generator) -> Array:
    """Return as many vectors as best find held-out rows; none unless they clearly beat popularity."""
    sizes, nothing = np.diff(seen.indptr), np.empty((seen.shape[1], 0))
    testers = rng.permutation(np.flatnonzero(sizes > 1))[:_MOST_TESTERS]
    tested = np.zeros(len(sizes), dtype=bool)
    tested[testers] = True
    kept = seen.copy()
    kept.data[tested.repeat(sizes) & (rng.random(seen.nnz, np.float32) < _HELD_SHARE)] = 0
    kept.eliminate_zeros()
    own, held = kept[testers], seen[testers] - kept[testers]
    counts = counts - held.sum(axis=0)
    items = np.argsort(-counts, kind="stable")[:_MOST_TESTED_ITEMS]
    relevant, rated = held[:, items].astype(bool).toarray(), own[:, items].nonzero()
    scored = relevant.any(axis=1)
    if scored.sum() < _FEWEST_TESTERS:
        return nothing
    start = rng.standard_normal((seen.shape[1], min(*seen.shape, _RANKS[-1] + _SPARE_VECTORS)), np.float32)
    basis = _singular_vectors(kept, start, _POWER_STEPS)

    def quality(rank: int) -> Array:
        model = Picks._of(basis[:, :rank], counts)
        picks = model.of_items(model.profiles(own), items)
        picks[rated] = -1
        hits = np.take_along_axis(relevant, highest(picks, min(_TESTED_LENGTH, len(items))), 1)
        return ndcg(hits[scored], relevant.sum(axis=1)[scored])

    popular = quality(0)
    gains = {rank: quality(rank) - popular for rank in _RANKS if rank < basis.shape[1]}
    rank = max(gains, key=lambda rank: gains[rank].mean(), default=0)
    if not rank or gains[rank].mean() <= 2 * gains[rank].std() / np.sqrt(len(popular)):
        return nothing
    return _singular_vectors(seen, basis[:, : rank + _SPARE_VECTORS], 2)[:, :rank]


def _singular_vectors(matrix: sparse.csr_array, basis: Array, steps: int) -> Array:
    """Turn `basis` towards the leading right singular vectors by subspace iteration, the strongest first."""
    for _ in range(steps):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    images = matrix @ basis
    return basis @ np.linalg.eigh(images.T @ images)[1][:, ::-1]
