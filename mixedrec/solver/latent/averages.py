"""Running averages of the chain, in a size that does not grow with the sweeps.

The likelihood does not change if the factors of one side are shifted, turned or stretched and the rest makes
up for it, so the chain drifts in those ways. Each state is therefore put in one form before it is added:

- The factors have mean zero over the rows, so a bias is the level's effect on a typical row.
- The biases have no regression on the columns of X that belong to their levels; beta has it.
- Both sides' factors have the same covariance, and are turned to match the average so far (Procrustes).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.latent.chain import Chain
from mixedrec.solver.rows import Array


class Averages:
    """Sums over `count` states. Lists have an entry for each side.

    Attributes
    ----------
    means, squares
        Of the factors, (levels, rank).
    biases
        Of the biases and of their squares, (2, levels).
    noise, taste
        Of the variances of the noise and of the low-rank term.
    drawn, expected
        Not summed: each state's coefficients of X and of the sides' traits, from its draws and its means.
    """

    def __init__(self, chain: Chain, traits: Sequence[Array]) -> None:
        """`traits` (levels, m) have orthonormal columns, of which the first is constant."""
        self._chain, self._traits = chain, traits
        self.means = [np.zeros_like(own[:, 1:]) for own in chain.draws]
        self.squares = [np.zeros_like(own[:, 1:]) for own in chain.draws]
        self.biases = [np.zeros((2, len(own))) for own in chain.draws]
        self.drawn: list[Array] = []
        self.expected: list[Array] = []
        self.noise = self.taste = 0.0
        self.count = 0

    def add(self) -> None:
        chain = self._chain
        draws, _, drawn = self._centred(chain.draws)
        means, biases, expected = self._centred(chain.means)
        covariances = [
            ((own.T * share) @ own).astype(float) for own, share in zip(draws, chain.shares, strict=True)
        ]
        turns = _balancing(*covariances)
        if self.count:
            pairs = zip(turns, means, chain.shares, self.means, strict=True)
            left, _, right = np.linalg.svd(sum(t.T @ ((m.T * share) @ old) for t, m, share, old in pairs))
            turns = [turn @ left @ right for turn in turns]
        for s, turn in enumerate(turns):
            self.means[s] += means[s] @ turn.astype(np.float32)
            self.squares[s] += np.square(draws[s] @ turn.astype(np.float32))
            self.biases[s] += biases[s], biases[s] ** 2 + chain.doubts[s]
        self.drawn.append(drawn)
        self.expected.append(expected)
        self.noise += chain.noise
        self.taste += float(np.vdot(*covariances))
        self.count += 1

    def _centred(self, vectors: Sequence[Array]) -> tuple[list[Array], list[Array], Array]:
        """Return each side's factors and biases, and the coefficients of X and of the sides' traits."""
        centres = [share @ own[:, 1:] for share, own in zip(self._chain.shares, vectors, strict=True)]
        factors: list[Array] = [own[:, 1:] - centre for own, centre in zip(vectors, centres, strict=True)]
        biases: list[Array] = [(vectors[s][:, 0] + factors[s] @ centres[1 - s]).astype(float) for s in (0, 1)]
        biases[0] += centres[0] @ centres[1]
        shifts = [bias @ traits for bias, traits in zip(biases, self._traits, strict=True)]
        biases = [biases[s] - self._traits[s] @ shifts[s] for s in (0, 1)]
        return factors, biases, np.concatenate([self._chain.beta, *shifts])


def _balancing(first: Array, second: Array) -> list[Array]:
    """Return A and A'^-1, which turn these covariances into the same diagonal one, largest first."""
    roots = [np.linalg.cholesky(own + 1e-6 * own.trace() * np.eye(len(own))) for own in (first, second)]
    left, values, right = np.linalg.svd(roots[0].T @ roots[1])
    return [roots[1] @ right.T / np.sqrt(values), roots[0] @ left / np.sqrt(values)]
