"""Traces and the log-determinant from fixed random probes, each with its own standard error.

For a vector z of random signs over a factor's levels, z'(Z'V^-1 Z)z is an unbiased estimate of the trace. It
is JA less c'Sigma c, where c is what z passes on to Zr, and a term in H_off whose mean is zero. Only the
smallest part is left to chance: JA is known, that term is left out, and for the eliminated factor the mean
of c'Kr c, with Kr the per-level part of Sigma, is known too. On sparse data that spares most of the probes.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mixedrec.solver.inverse.system import Probing, System
from mixedrec.solver.linalg.blocks import identity, outer_sum, times
from mixedrec.solver.rows import Array

_CELLS_PER_BATCH = 2**22
_LOG_DETERMINANT_STREAM = 1000
_FEWEST_FOR_AN_ERROR = 8


def batch_size(length: int) -> int:
    """How many columns of this length to solve for at once."""
    return int(np.clip(_CELLS_PER_BATCH // length, 8, 128))


def white_noise(length: int, total: int, picked: range, seed: Sequence[int]) -> Array:
    """Return the ``picked`` columns out of ``total``, whose mean outer product is about the identity.

    Where ``total`` reaches ``length`` they are scaled unit vectors, and it is the identity exactly.
    """
    if total >= length:
        return np.sqrt(length) * (np.arange(length)[:, None] == np.array(picked))
    return _signs(length, picked, seed)


def _signs(length: int, picked: range, seed: Sequence[int]) -> Array:
    noise = np.empty((length, len(picked)))
    for column, number in enumerate(picked):
        bits = np.frombuffer(np.random.default_rng([*seed, number]).bytes(-(-length // 8)), dtype=np.uint8)
        noise[:, column] = np.unpackbits(bits, count=length)
    return 2 * noise - 1


def batches(start: int, stop: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


def trace_samples(system: System, probing: Probing, earlier: Sequence[Array]) -> list[Array]:
    """Return, per factor, (probes, k, k) estimates of the sum of the diagonal blocks of Z'V^-1 Z.

    Those ``earlier`` found with other counts are not found again.
    """
    factors = system.problem.factors
    counts = [min(count, factor.n_levels) for count, factor in zip(probing.counts, factors, strict=True)]
    longest = max(f.n_levels * f.width for f in factors)
    size = max(batch_size(longest) // system.problem.parameters.width, 1)
    coupling, shrinks, damp = system.coupling, [levels.shrink for levels in system.rest], system.first.damp
    assert system.inverse is not None
    known = [system.levels(index).information.sum(axis=0) for index in range(len(factors))]
    if (eliminated := system.problem.eliminated) < len(factors):
        known[eliminated] -= outer_sum(times(damp, coupling.forward_diagonal(shrinks)), damp)
    samples: list[list[Array]] = [[] for _ in factors]
    for found, own, count, factor in zip(samples, earlier, counts, factors, strict=False):
        if (len(own) < factor.n_levels) == (count < factor.n_levels):  # both are signs, or both unit vectors
            found += list(own[:count])
    while any(len(found) < count for found, count in zip(samples, counts, strict=True)):
        directions = []
        for index, (factor, count) in enumerate(zip(factors, counts, strict=True)):
            batch = range(len(samples[index]), count)[:size]
            noise = white_noise(factor.n_levels, count, batch, (probing.seed, index))
            spread = noise[:, None, :, None] * identity(factor.width)[:, None, :]
            directions.append(spread.reshape(factor.n_levels, factor.width, noise.shape[1] * factor.width))
        c = system.reach(directions)[0]
        sizes = [
            np.einsum("lac,lac->c", d, times(system.levels(i).information, d))
            for i, d in enumerate(directions)
        ]
        taken, start = (
            system.inverse.solve(c, np.concatenate(sizes), min(300 * probing.tolerance, 1e-2))[1],
            0,
        )
        for index, d in enumerate(directions):
            k, span = d.shape[1], slice(start, start := start + d.shape[2])
            if index == eliminated:
                taken[span, span] -= c[:, span].T @ coupling.times(shrinks, c[:, span])
            samples[index] += [
                known[index] - taken[a : a + k, a : a + k] for a in range(span.start, span.stop, k)
            ]
    return [np.array(found) for found in samples]


def log_determinant(
    systems: Sequence[System], seed: int, good_enough: Callable[[float, float], bool], most_probes: int
) -> tuple[float, float]:
    """Return log|V| of the first system, less that of any second, and the standard error.

    The probes double from 8 until ``good_enough(value, error)``. Factors of the same name get the same
    probes, so most of the error cancels in the difference between two models of the same data.
    """
    known, sampled = 0.0, []
    for system, sign in zip(systems, (1, -1), strict=False):
        known += sign * system.first.log_determinant
        if (inverse := system.inverse) is None:
            continue
        if (size := system.coupling.size) > most_probes:
            sampled.append((system, inverse, sign))
        else:
            known += sign * float(inverse.log_determinant_samples(system, range(size), seed).mean())
    samples: list[float] = []
    count = _FEWEST_FOR_AN_ERROR
    while sampled:
        for batch in batches(len(samples), count, batch_size(max(s.coupling.size for s, _, _ in sampled))):
            each = [sign * own.log_determinant_samples(system, batch, seed) for system, own, sign in sampled]
            samples.extend(np.sum(each, axis=0))
        value, error = known + float(np.mean(samples)), float(np.std(samples, ddof=1) / np.sqrt(count))
        if good_enough(value, error) or 2 * count > most_probes:
            return value, error
        count *= 2
    return known, 0.0


def log_determinant_probes(system: System, picked: range, seed: int) -> Array:
    """Return white noise on Zr that depends on each factor's name, and not on its place in the model."""
    if len(picked) == (size := system.coupling.size):
        return white_noise(size, size, picked, ())
    stacks = []
    for factor in (system.problem.all_factors[index] for index in system.coupling.rest):
        streams = [
            (seed, _LOG_DETERMINANT_STREAM, zlib.crc32(f"{factor.name} {factor.column_name(c)}".encode()))
            for c in range(factor.width)
        ]
        stacks.append(np.stack([_signs(factor.n_levels, picked, stream) for stream in streams], axis=1))
    return system.coupling.join(stacks)
