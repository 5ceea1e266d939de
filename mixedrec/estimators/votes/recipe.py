"""From the columns that a model of votes names to its generalized mixed model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mixedrec.data.votes import FIRST, SECOND, TIE, Winner
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.generalized.model import GLMM
from mixedrec.estimators.inputs import prepare
from mixedrec.estimators.votes.tally import Covariate, Tally
from mixedrec.formula import quote
from mixedrec.solver import Problem

# The prior on the SD of the strengths peaks at one over its rate, which is about the SD of a vote's noise.
_PRIOR_RATES = {"logit": 0.55, "probit": 1.0, "cloglog": 0.8}


@dataclass(frozen=True, eq=False)
class Recipe:
    """The arguments of `mixedrec.pairwise`, checked."""

    sides: tuple[str, str]
    winner: Winner
    groups: list[str]
    covariates: list[Covariate]
    weights: str | None
    outcomes: Mapping[Any, str] | None
    link: str

    @property
    def others(self) -> list[str]:
        """The columns of `groups` and `covariates`."""
        named = (name for own in self.covariates for name in ([own] if isinstance(own, str) else own))
        return [*self.groups, *named]

    def model(self, tally: Tally) -> GLMM:
        sides, winner = self.sides, self.winner
        data = tally.others.copy()
        for side, codes in zip(sides, tally.sides, strict=True):
            data[side] = pd.Categorical.from_codes(codes, tally.contestants)
        response = winner if isinstance(winner, str) else "winner"
        while response in data:
            response += "_side"
        data[response] = tally.points
        versus = f"vs({quote(sides[0])}, {quote(sides[1])})"
        parts = [
            quote(own) if isinstance(own, str) else f"I({quote(own[0])} - {quote(own[1])})"
            for own in self.covariates
        ]
        parts += [f"(1 | {versus})", *(f"(1 | {versus}:{quote(group)})" for group in self.groups)]
        family = choose_family("ordinal" if TIE in tally.points else "binomial", self.link)
        formula = f"{quote(response)} ~ {' + '.join(['1', *parts])}"
        design, problem = prepare(
            formula,
            data,
            env={},
            response=family.response,
            weights=tally.weights,
            subset=None,
            missing="drop",
        )
        # The fit is of points, so that it predicts them; its categories take the names of the sides.
        coding, names = design.spec.response_coding, {FIRST: sides[0], TIE: "tie", SECOND: sides[1]}
        coding = replace(coding, labels=tuple(names[value] for value in coding.values))
        design = replace(design, spec=replace(design.spec, response_coding=coding))
        strengths = replace(problem.factors[0], sd_rate=_PRIOR_RATES[family.link])
        factors = strengths, *problem.factors[1:]
        return GLMM(design, Problem(design.rows, factors, response, linked=True), family)
