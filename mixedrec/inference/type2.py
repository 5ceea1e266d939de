"""Type II hypotheses: each term after all others, except those that contain it.

Order the columns as the others, the term, and the terms that contain it. The term's rows of the triangular
factor of X'X are then its hypothesis, as in lmerTest. As for type III, a term contains another if it has the
same covariates and more factors. In a generalized model the rows differ in precision, so the information
takes the place of X'X, as in car's Anova.
"""

from __future__ import annotations

import numpy as np

from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import covariates_of
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array


def type2_hypotheses(fit: MixedFit, tester: Tester) -> dict[str, Array]:
    """Return each term's rows, on the fitted columns."""
    fixed, kept = fit.design.spec.fixed, fit.problem.scaling.kept
    if fit.family.name == "gaussian":
        root = np.asarray(np.linalg.qr(fit.design.rows.x[:, kept], mode="r"))
    else:
        root = np.linalg.pinv(tester.root)
    hypotheses = {}
    for term in (term for term in fixed.terms if term.variables):
        stage = np.zeros(fixed.width, int)
        for other in fixed.terms:
            if set(term.variables) <= set(other.variables) and covariates_of(term) == covariates_of(other):
                stage[other.columns] = 1 if other.name == term.name else 2
        if stage.max() < 2:  # The same hypothesis, in the basis that gives lmerTest's df.
            hypotheses[term.name] = np.eye(len(kept))[stage[kept] == 1]
            continue
        order = np.argsort(stage[kept], kind="stable")
        triangle = np.linalg.qr(root[:, order]).R
        own = stage[kept][order] == 1
        hypotheses[term.name] = (triangle[own] / triangle.diagonal()[own, None])[:, np.argsort(order)]
    return hypotheses
