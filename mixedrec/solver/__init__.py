"""Arrays in, frozen estimates out. Other packages use these names alone."""

from importlib import import_module
from typing import Any

from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.latent.fit import LatentEstimates, fit_latent
from mixedrec.solver.latent.folding import absorb_ratings, with_new_levels
from mixedrec.solver.latent.taste import Taste
from mixedrec.solver.least_squares.solve import LeastSquares
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.curvature import expected_information, variance_covariance
from mixedrec.solver.likelihood.deletion import changes_by_row, changes_by_set, sole_owner
from mixedrec.solver.likelihood.difference import deviance_difference
from mixedrec.solver.likelihood.estimates import Estimates, estimates_at
from mixedrec.solver.likelihood.fit import fit_for_prediction, fit_gaussian, refit
from mixedrec.solver.likelihood.newton import minimise, newton_step
from mixedrec.solver.likelihood.posterior import Posterior
from mixedrec.solver.likelihood.variants import added_covariate_z, fit_from_nearby
from mixedrec.solver.linalg.blocks import flat, inner, outer_sum, square_root, times, times_shared
from mixedrec.solver.linalg.graph import components
from mixedrec.solver.moments import MomentEstimates, fit_moments
from mixedrec.solver.parallel import threads
from mixedrec.solver.parallel.threads import blas_threads, cores
from mixedrec.solver.problem.identifiability import check_identified, undetermined_factors
from mixedrec.solver.problem.pairs import count_pairs
from mixedrec.solver.problem.parameters import Parameters, parameters_for
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.discrete import (
    Binomial,
    Categorical,
    Discrete,
    NegativeBinomial,
    Ordinal,
    Poisson,
)
from mixedrec.solver.responses.families import Family, Gaussian
from mixedrec.solver.responses.fit import GeneralizedEstimates, fit_generalized, ordinal_family
from mixedrec.solver.responses.held import settled_sites
from mixedrec.solver.responses.noise import NoiseEstimates, distinct_columns, fit_noise
from mixedrec.solver.responses.noise_model import Noise
from mixedrec.solver.responses.separation import SeparationError, UnboundedError
from mixedrec.solver.rows import (
    Array,
    Codes,
    Factor,
    FactorRows,
    Membership,
    Rows,
    as_matrix,
    entries,
    random_part,
)

__all__ = [
    "Array",
    "Binomial",
    "Categorical",
    "Codes",
    "Criterion",
    "Discrete",
    "Estimates",
    "Factor",
    "FactorRows",
    "Family",
    "Gaussian",
    "GeneralizedEstimates",
    "LatentEstimates",
    "LeastSquares",
    "Membership",
    "MomentEstimates",
    "NegativeBinomial",
    "Noise",
    "NoiseEstimates",
    "Ordinal",
    "Parameters",
    "Point",
    "Poisson",
    "Posterior",
    "Probing",
    "Problem",
    "Rows",
    "SeparationError",
    "Taste",
    "UnboundedError",
    "absorb_ratings",
    "added_covariate_z",
    "as_matrix",
    "blas_threads",
    "changes_by_row",
    "changes_by_set",
    "check_identified",
    "choose_solver",
    "components",
    "cores",
    "count_pairs",
    "deviance_difference",
    "distinct_columns",
    "entries",
    "estimates_at",
    "expected_information",
    "fit_for_prediction",
    "fit_from_nearby",
    "fit_gaussian",
    "fit_generalized",
    "fit_latent",
    "fit_moments",
    "fit_noise",
    "flat",
    "inner",
    "minimise",
    "newton_step",
    "ordinal_family",
    "outer_sum",
    "parameters_for",
    "random_part",
    "refit",
    "settled_sites",
    "sole_owner",
    "square_root",
    "threads",
    "times",
    "times_shared",
    "undetermined_factors",
    "variance_covariance",
    "with_new_levels",
]


def __getattr__(name: str) -> Any:
    if name in ("ClusterRows", "ClusterShards"):  # these need Dask, which is optional
        return getattr(import_module("mixedrec.solver.parallel.cluster"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
