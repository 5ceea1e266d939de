"""How likely each user is to pick each item, learnt from who rated what.

X is the users x items matrix of picks, and Z = C X D the same with busy users and popular items scaled down.
Each column of Z is predicted from the others by ridge regression (EASE: Steck, 2019), within the leading
eigenvectors V of Z'Z. With eigenvalues w, a penalty k and G = diag(w / (w + k)), a user's row x gives

    picks = x D V G V' / (D diag(I - V G V')) + each item's share of all ratings.

The share counts as one more pick, so a user with few ratings leans towards what is popular.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixedrec.solver import Array, Codes

# The choices of rank. The penalty is the eigenvalue at one of these shares of the rank.
_RANKS, _PENALTY_PLACES = (4, 8, 16, 32, 64, 128), (1 / 8, 1 / 2, 1)
_SPARE_VECTORS, _POWER_STEPS = 16, 3
# C and D are these powers of a row's or column's total, plus a constant that keeps rare ones from dominating.
_USER_POWER, _ITEM_POWER, _ADDED_PICKS = -0.5, -0.25, 10
# Both are chosen on this share of the rows of some users, among the most rated items.
_HELD_SHARE, _FEWEST_TESTERS, _MOST_TESTERS, _MOST_TESTED_ITEMS = 0.2, 20, 1000, 2000
# Lists longer than the usual ten give a steadier choice.
_TESTED_LENGTH = 30
# V is learnt from a sample of users. Items beyond the most rated are picked by their share alone.
_MOST_ROWS, _MOST_USERS, _MOST_ITEMS = 4_000_000, 100_000, 50_000
# Where the regression is negative, items keep this much of their share, so that they still have an order.
_FLOOR = 1e-3
_CELLS_PER_GROUP = 16


@dataclass(frozen=True, eq=False)
class Picks:
    """A pick is x `inputs` `outputs`' + `shares`. Only the items in `known` have a row in those matrices.

    `places` gives each item's row, and for the others a last row of zeros.
    """

    known: Codes
    places: Codes
    inputs: Array
    outputs: Array
    shares: Array

    @classmethod
    def learn(cls, picked: sparse.csr_array, counts: Codes, seed: int) -> Picks:
        """`counts` are the items' numbers of ratings, which may include rows that `picked` lacks."""
        rng = np.random.default_rng(seed)
        users = np.flatnonzero(np.diff(picked.indptr))
        users = users[rng.random(len(users)) * max(picked.nnz / _MOST_ROWS, len(users) / _MOST_USERS) < 1]
        known = np.argsort(-counts, kind="stable")[:_MOST_ITEMS]
        places = np.full(len(counts), -1)
        places[known] = np.arange(len(known))
        inputs, outputs = _best_factors(picked[users][:, known], counts[known], rng)
        return cls(known, places, inputs, np.pad(outputs, [(0, 1), (0, 0)]), _shares(counts))

    @property
    def rank(self) -> int:
        return self.inputs.shape[1]

    def profiles(self, picked: sparse.csr_array) -> Array:
        return picked[:, self.known] @ self.inputs

    def of_items(self, profiles: Array, items: Codes) -> Array:
        """Return the picks (users, items), which are positive and known up to a factor for each user."""
        return _picks(profiles, self.outputs[self.places[items]], self.shares[items])

    def ceiling(self, items: Codes) -> tuple[float, float]:
        """Return a and b such that no pick among these items exceeds a |profile| + b."""
        lengths = np.linalg.norm(self.outputs, axis=1)[self.places[items]]
        return lengths.max(initial=0), self.shares[items].max(initial=0)


def _shares(counts: Codes) -> Array:
    return ((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)


def _picks(profiles: Array, outputs: Array, shares: Array) -> Array:
    picks = profiles @ outputs.T
    picks += shares
    return np.maximum(picks, _FLOOR * shares, out=picks)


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


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """V, w and the diagonal of D, the strongest vector first."""

    vectors: Array
    values: Array
    scales: Array

    @classmethod
    def of(cls, picked: sparse.csr_array, basis: Array, steps: int) -> _Spectrum:
        """Turn `basis` towards the leading eigenvectors by subspace iteration."""
        by_user = (picked.sum(axis=1) + _ADDED_PICKS) ** _USER_POWER
        by_item = (picked.sum(axis=0) + _ADDED_PICKS) ** _ITEM_POWER
        z = picked.copy()
        z.data *= by_user.repeat(np.diff(z.indptr)) * by_item[z.indices]
        for _ in range(steps):
            basis = np.linalg.qr(z.T @ (z @ basis))[0]
        images = z @ basis
        values, turn = np.linalg.eigh(images.T @ images)
        return cls(basis @ turn[:, ::-1], np.maximum(values[::-1], 0), by_item)

    def factors(self, rank: int, place: float) -> tuple[Array, Array]:
        """Return the inputs and the outputs of `Picks`."""
        vectors, values, scales = self.vectors[:, :rank], self.values[:rank], self.scales[:, None]
        # The second term keeps the penalty positive where Z has a lower rank than this.
        kept = values / (values + self.values[int(place * rank)] + 1e-4 * self.values[0])
        return vectors * scales * kept, vectors / scales / (1 - vectors**2 @ kept)[:, None]


def _best_factors(picked: sparse.csr_array, counts: Codes, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the factors that best find held-out rows; of rank 0 unless they clearly beat popularity."""
    sizes, nothing = np.diff(picked.indptr), np.empty((picked.shape[1], 0), np.float32)
    testers = rng.permutation(np.flatnonzero(sizes > 1))[:_MOST_TESTERS]
    tested = np.zeros(len(sizes), dtype=bool)
    tested[testers] = True
    kept = picked.copy()
    kept.data[tested.repeat(sizes) & (rng.random(picked.nnz, np.float32) < _HELD_SHARE)] = 0
    kept.eliminate_zeros()
    own, held = kept[testers], (picked[testers] - kept[testers]).astype(bool)
    shares, items = _shares(counts - held.sum(axis=0)), slice(_MOST_TESTED_ITEMS)
    relevant, rated = held[:, items].toarray(), own[:, items].nonzero()
    n_relevant = relevant.sum(axis=1)
    if (scored := n_relevant > 0).sum() < _FEWEST_TESTERS:
        return nothing, nothing

    def quality(inputs: Array, outputs: Array, shares: Array) -> Array:
        picks = _picks(own @ inputs, outputs[items], shares[items])
        picks[rated] = -1
        hits = np.take_along_axis(relevant, highest(picks, min(_TESTED_LENGTH, picks.shape[1])), 1)
        return ndcg(hits[scored], n_relevant[scored])

    width = min(*picked.shape, _RANKS[-1] + _SPARE_VECTORS)
    spectrum = _Spectrum.of(kept, rng.standard_normal((picked.shape[1], width), np.float32), _POWER_STEPS)
    choices = [
        (min(rank, width - 1), place) for rank in _RANKS if rank < 2 * width for place in _PENALTY_PLACES
    ]
    # This baseline keeps the held-out rows. Where all items get equally many ratings, the counts without them
    # point away from those rows, and any noise would beat them.
    popular = quality(nothing, nothing, _shares(counts))
    gains = {choice: quality(*spectrum.factors(*choice), shares) - popular for choice in choices}
    best = max(gains, key=lambda choice: gains[choice].mean(), default=None)
    if best is None or gains[best].mean() <= 2 * gains[best].std() / np.sqrt(len(popular)):
        return nothing, nothing
    return _Spectrum.of(picked, spectrum.vectors[:, : best[0] + _SPARE_VECTORS], 2).factors(*best)
