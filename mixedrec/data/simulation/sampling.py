"""Who rates what in simulated data: distinct (user, item) pairs, in memory proportional to their number.

Each user gets a number of ratings, then that many distinct items with given weights w. Most users draw
with replacement and redraw their repeats. Those who would repeat too often take the smallest of
``Exponential(1) / w`` over all items, which has the same distribution.
"""

import numpy as np

_LEAK = 0.01  # The share of ratings that leave a community.
_BATCH = 1 << 20
_REDRAWS = 12


def long_tail(users: int, items: int, skew: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the users' activity and the items' popularity, both 1 throughout when `skew` is 0.

    At 1, activity is a floor plus a log-normal part. Log popularity is logit-normal, with a spread that
    grows with the catalogue: large ones are mostly items with a handful of ratings.
    """
    from scipy.special import expit, ndtri  # Slow to import, and reading a file does not need it.

    z_user, z_item = (ndtri((rng.permutation(size) + 0.5) / size) for size in (users, items))
    activity = 0.35 + np.exp(1.3 * z_user)
    spread = np.interp(np.log(items), np.log([10_000, 80_000]), [0.5, 1.0])
    log_popularity = 11.8 * expit(1.3 * z_item - 1.8)
    return activity**skew, np.exp(skew * spread * log_popularity)


def draw_pairs(
    activity: np.ndarray, popularity: np.ndarray, ratings: int, communities: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the user and the item of `ratings` distinct pairs, in random order."""
    users, items = len(activity), len(popularity)
    item_community = np.arange(items) % communities
    room = np.bincount(item_community)[np.arange(users) % communities]
    leaving = np.clip(round(_LEAK * ratings), ratings - room.sum(), users * items - room.sum())
    inside = _counts(activity, ratings - leaving, room, rng)
    outside = _counts(activity, leaving, items - room, rng)
    pairs = np.empty((ratings, 2), dtype=np.int32)
    done = 0
    for community in range(communities):
        members = np.arange(community, users, communities)
        home = item_community == community
        for counts, pool in (inside, np.flatnonzero(home)), (outside, np.flatnonzero(~home)):
            weights = popularity[pool] / popularity[pool].sum()
            batch_of = np.cumsum(counts[members]) // _BATCH
            for batch in np.split(members, np.flatnonzero(np.diff(batch_of)) + 1):
                user, item = np.divmod(_draw_items(counts[batch], weights, rng), len(pool))
                rows = slice(done, done := done + len(user))
                pairs[rows, 0], pairs[rows, 1] = batch[user], pool[item]
    rng.shuffle(pairs.view(np.int64).ravel())
    return pairs[:, 0].copy(), pairs[:, 1].copy()


def _counts(activity: np.ndarray, ratings: int, room: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Share the ratings among the users, giving none more than there is room for."""
    counts = np.zeros(len(activity), dtype=np.int64)
    while left := ratings - counts.sum():
        shares = activity * (room - counts)
        counts = np.minimum(counts + rng.multinomial(left, shares / shares.sum()), room)
    return counts


def _draw_items(counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ``user * items + item`` for ``counts[user]`` distinct items of each user."""
    items = len(weights)
    keys = np.empty(0, dtype=np.int64)
    left = counts.copy()
    for _ in range(_REDRAWS):
        if not left.any():
            return keys
        drawn = rng.permutation(np.repeat(np.arange(items), rng.multinomial(left.sum(), weights)))
        drawn = np.sort(drawn + items * np.repeat(np.arange(len(counts)), left))
        fresh = np.append(True, drawn[1:] != drawn[:-1])
        at = np.searchsorted(keys, drawn)
        if len(keys):
            fresh &= keys.take(at, mode="clip") != drawn
        keys = np.insert(keys, at[fresh], drawn[fresh])
        left -= np.bincount(drawn[fresh] // items, minlength=len(counts))
    return np.concatenate([keys, *_finish(keys, left, weights, rng)])


def _finish(
    keys: np.ndarray, left: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw the remaining items of the users who keep repeating themselves."""
    items = len(weights)
    unfinished = np.flatnonzero(left)
    found = []
    for users in np.array_split(unfinished, len(unfinished) * items // _BATCH + 1):
        if not len(users):
            continue
        waits = rng.standard_exponential((len(users), items)) / weights
        taken_by, taken = np.divmod(
            keys[slice(*keys.searchsorted([users[0] * items, (users[-1] + 1) * items]))], items
        )
        here = left[taken_by] > 0
        waits[users.searchsorted(taken_by[here]), taken[here]] = np.inf
        most = left[users].max()
        first = np.argpartition(waits, most - 1, axis=1)[:, :most]
        first = np.take_along_axis(first, np.take_along_axis(waits, first, 1).argsort(axis=1), 1)
        found.append((users[:, None] * items + first)[np.arange(most) < left[users, None]])
    return found
