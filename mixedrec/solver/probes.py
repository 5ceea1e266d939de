"""Traces and the log-determinant from fixed random probes, each with its own standard error.

For a vector z of random signs over a factor's levels, z'(Z'V^-1 Z)z is an unbiased estimate of the trace.
The diagonal contributes no noise, and levels are nearly independent, so a few probes go a long way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mixedrec.solver.blocks import identity
from mixedrec.solver.iterative import IterativeInverse
from mixedrec.solver.rows import Array
from mixedrec.solver.system import System

_CELLS_PER_BATCH = 2**22
_LOG_DETERMINANT_STREAM = 1000


def batch_size(length: int) -> int:
    """How many columns of this length to solve for at once."""
    return int(np.clip(_CELLS_PER_BATCH // length, 8, 128))


def white_noise(length: int, total: int, picked: range, seed: Sequence[int]) -> Array:
    """Return the ``picked`` columns out of ``total``, whose mean outer product is about the identity.

    Where ``total`` reaches ``length`` they are scaled unit vectors, and it is the identity exactly.
    """
    if total >= length:
        return np.sqrt(length) * (np.arange(length)[:, None] == np.array(picked))
    noise = np.empty((length, len(picked)))
    for column, number in enumerate(picked):
        bits = np.frombuffer(np.random.default_rng([*seed, number]).bytes(-(-length // 8)), dtype=np.uint8)
        noise[:, column] = np.unpackbits(bits, count=length)
    return 2 * noise - 1


def batches(start: int, stop: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


def trace_samples(system: System, counts: Sequence[int], seed: int, tolerance: float) -> list[Array]:
    """Return, per factor, (probes, k, k) estimates of the sum of the diagonal blocks of Z'V^-1 Z."""
    factors = system.problem.factors
    counts = [min(count, factor.n_levels) for count, factor in zip(counts, factors, strict=True)]
    longest = max(f.n_levels * f.width for f in factors)
    size = max(batch_size(longest) // system.problem.parameters.width, 1)
    samples: list[list[Array]] = [[] for _ in factors]
    for batch in batches(0, max(counts), size):
        directions = []
        for index, (factor, count) in enumerate(zip(factors, counts, strict=True)):
            noise = white_noise(factor.n_levels, count, batch[: max(count - batch.start, 0)], (seed, index))
            spread = noise[:, None, :, None] * identity(factor.width)[:, None, :]
            directions.append(spread.reshape(factor.n_levels, factor.width, noise.shape[1] * factor.width))
        gram = system.gram(directions, tolerance)
        start = 0
        for found, d in zip(samples, directions, strict=True):
            _, k, columns = d.shape
            found += [gram[at : at + k, at : at + k] for at in range(start, start + columns, k)]
            start += columns
    return [np.array(found) for found in samples]


def log_determinant(system: System, seed: int, wanted_error: float, most_probes: int) -> tuple[float, float]:
    """Return log|V| and its standard error, doubling the probes from 8 until that is small enough."""
    known = system.first.log_determinant + sum(levels.log_determinant for levels in system.rest)
    inverse = system.inverse
    if inverse is None:
        return known, 0.0
    assert isinstance(inverse, IterativeInverse)
    complete = inverse.size <= most_probes
    samples: list[float] = []
    count = inverse.size if complete else 8
    while True:
        for batch in batches(len(samples), count, batch_size(inverse.size)):
            noise = white_noise(inverse.size, count, batch, (seed, _LOG_DETERMINANT_STREAM))
            samples.extend(inverse.log_determinant_samples(noise))
        error = 0.0 if complete else float(np.std(samples, ddof=1) / np.sqrt(count))
        if error <= wanted_error or 2 * count > most_probes:
            return known + float(np.mean(samples)), error
        count *= 2
