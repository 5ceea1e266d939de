"""statsmodels' order and names for the variance parameters.

``params`` holds the fixed effects, the lower triangle of ``cov_re``, and then ``vcomp``. With bar terms,
``cov_re`` is the first correlated term, or the first term of a lone factor. ``vcomp`` holds the other
variances, sorted by name, and then the lower triangles of any other correlated terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLMParams

from mixedrec.errors import MixedrecError
from mixedrec.formula import Spec
from mixedrec.solver import Array, Parameters


class Piece(NamedTuple):
    """A random term: its factor, its effects within the factor, and its entries of the solver's theta."""

    factor: int
    columns: range
    entries: range
    names: list[str]

    def parameter_names(self) -> list[str]:
        names = self.names
        return [
            f"{names[i]} Var" if i == j else f"{names[j]} x {names[i]} Cov"
            for i in range(len(names))
            for j in range(i + 1)
        ]


class Packing:
    """``main`` is the term of ``cov_re``, if any; ``order`` picks statsmodels' parameters from theta."""

    def __init__(self, spec: Spec, parameters: Parameters, k_fe: int) -> None:
        self.parameters, self.k_fe = parameters, k_fe
        pieces, entry = [], 0
        for factor, random in enumerate(spec.random):
            column = 0
            for size in random.terms:
                count = size * (size + 1) // 2
                names = [random.name if n == "Intercept" else n for n in random.names[column : column + size]]
                pieces.append(Piece(factor, range(column, column + size), range(entry, entry + count), names))
                column, entry = column + size, entry + count
        correlated = [piece for piece in pieces if len(piece.columns) > 1]
        first = spec.random[0]
        self.main = correlated[0] if correlated else None
        if first.kind == "re" or (not correlated and first.kind == "bar" and len(spec.random) == 1):
            self.main = pieces[0]
        others = [_qualified(piece, spec) for piece in pieces if piece is not self.main]
        single = [piece for piece in others if len(piece.columns) == 1]
        # Components from vc_formula or a VCSpec already have their order.
        if any(random.kind == "bar" for random in spec.random):
            single.sort(key=lambda piece: piece.names)
        self.components = single
        self.extra = [piece for piece in others if len(piece.columns) > 1]
        self.pieces = [*([self.main] if self.main else []), *single, *self.extra]
        self.order = np.array([entry for piece in self.pieces for entry in piece.entries])
        self.names = [name for piece in self.pieces for name in piece.parameter_names()]
        self.k_re = len(self.main.columns) if self.main else 0
        self.k_re2 = len(self.main.entries) if self.main else 0
        self.k_vc = len(self.order) - self.k_re2

    def pack(self, blocks: Sequence[Array]) -> Array:
        """Return statsmodels' variance parameters, given one matrix per factor."""
        return self.parameters.pack(self.parameters.join(blocks))[self.order]

    def unpack(self, params: MixedLMParams) -> list[Array]:
        """Return one matrix per factor."""
        packed = params.get_packed(use_sqrt=False, has_fe=False)
        if len(packed) != len(self.order):
            raise MixedrecError(f"The model has {len(self.order)} variance parameters, not {len(packed)}.")
        theta = np.empty(len(packed))
        theta[self.order] = packed
        return self.parameters.split(self.parameters.matrix(theta))

    def as_params(self, params: MixedLMParams | Array, use_sqrt: bool) -> MixedLMParams:
        """Read a packed vector, with or without the fixed effects, as statsmodels does."""
        if isinstance(params, MixedLMParams):
            return params
        packed, size = np.asarray(params, dtype=float), len(self.order)
        if len(packed) not in (size, size + self.k_fe):
            raise MixedrecError(
                f"Expected {size} variance parameters, or {size + self.k_fe} with the fixed effects, "
                f"but got {len(packed)}."
            )
        return MixedLMParams.from_packed(packed, self.k_fe, self.k_re, use_sqrt, has_fe=len(packed) > size)


def _qualified(piece: Piece, spec: Spec) -> Piece:
    random = spec.random[piece.factor]
    names = [name if name == random.name else f"{name}|{random.name}" for name in piece.names]
    return piece._replace(names=[random.name] if random.kind == "vc" else names)
