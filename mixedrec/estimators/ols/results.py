"""The results of least squares: statsmodels' interface, with everything costly computed on first use."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from statsmodels.regression import linear_model as upstream
from statsmodels.stats.contrast import ContrastResults

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import dropped_notes
from mixedrec.estimators.ols.effects import effects_table
from mixedrec.estimators.ols.predictor import NOT_ESTIMABLE, DummyPredictor, combine
from mixedrec.estimators.ols.robust import Errors, Sandwich, checked_options
from mixedrec.estimators.ols.stock import Effects, StockMethods
from mixedrec.estimators.ols.summary import summarise
from mixedrec.estimators.predictor import Bounds, clip, labelled
from mixedrec.formula import linear_constraint
from mixedrec.solver import Array, LeastSquares, components
from mixedrec.text import list_names

if TYPE_CHECKING:
    from mixedrec.estimators.ols.model import OLS


class OLSResults(StockMethods, upstream.OLSResults, upstream.RegressionResultsWrapper):
    """A least-squares fit. Coefficients that earlier columns determine are NaN, as in R's ``lm``.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    rank, df_resid, nobs, n_dropped : int
    aliased : list of str
        The coefficients that are NaN.
    n_components : int
        The number of connected parts in the graph of the two largest factors.
    """

    # statsmodels' diagnostics insist on its wrapper class. Labels are put on here, so nothing is forwarded.
    __getattribute__, __dir__ = object.__getattribute__, object.__dir__

    method = "OLS"
    nobs = 0  # shadows statsmodels' lazy version, so that it can be set

    def __init__(
        self, model: OLS, solution: LeastSquares, use_t: bool, cov_type: str, cov_options: dict[str, Any]
    ) -> None:
        self.model, self.solution, self.numbering = model, solution, model.numbering
        self.design, self.spec = model.design, model.design.spec
        self._cache: dict[str, Any] = {}
        self.nobs, self.n_dropped, self.use_t = model.nobs, model.design.n_dropped, use_t
        self.rank, self.k_constant = solution.rank, int(solution.has_constant)
        self.df_model, self.df_resid = self.rank - self.k_constant, self.nobs - self.rank
        self.is_aliased = np.isin(self.numbering.named, solution.aliased)
        self.varcorr: dict[str, pd.DataFrame] = {}
        self.cov_type, self.cov_options = cov_type, cov_options
        self.errors: Errors = solution
        self.df_resid_inference = self.df_resid
        if cov_type.lower() != "nonrobust":
            stock = self.stock
            self.cov_type, self.cov_kwds, self.scale = stock.cov_type, stock.cov_kwds, stock.scale
            self.df_resid_inference = getattr(stock, "df_resid_inference", self.df_resid)
            matrix = np.asarray(stock.cov_params()) / (self.scale or 1.0)
            self.errors = Sandwich(matrix, self.numbering.named[~self.is_aliased])

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **options: Any
    ) -> OLSResults:
        """Return the same fit with a robust covariance. `options` are the ``cov_kwds`` of ``fit``."""
        options = checked_options(cov_type, options, self.design)
        return OLSResults(
            self.model, self.solution, self.use_t if use_t is None else use_t, cov_type, options
        )

    @cached_property
    def fvalue(self) -> float:
        return self.mse_model / self.mse_resid if self.errors is self.solution else self.stock.fvalue

    @cached_property
    def f_pvalue(self) -> float:
        return stats.f.sf(self.fvalue, self.df_model, self.df_resid_inference)

    def __repr__(self) -> str:
        return f"<OLS fit of {self.model.formula} on {self.nobs:,} rows>"

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.model.exog_names)

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(np.where(self.is_aliased, np.nan, values), self._names)

    @cached_property
    def params(self) -> pd.Series:
        return self._labelled(self.solution.beta[self.numbering.named])

    @cached_property
    def bse(self) -> pd.Series:
        return self._labelled(np.sqrt(self.scale * self.errors.variances(self.picker())))

    fe_params = property(lambda self: self.params)
    bse_fe = property(lambda self: self.bse)

    def picker(self, columns: Any = slice(None)) -> sparse.csr_array:
        """Return the contrasts that pick some of patsy's columns from the solver's."""
        return sparse.eye_array(self.solution.width, format="csr")[self.numbering.named[columns]]

    @cached_property
    def pvalues(self) -> pd.Series:
        return self._labelled(2 * self.distribution.sf(abs(self.tvalues)))

    @property
    def distribution(self) -> Any:
        """The distribution of `tvalues` under the null hypothesis."""
        return stats.t(self.df_resid_inference) if self.use_t else stats.norm()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        margin = self.distribution.isf(alpha / 2) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    @cached_property
    def normalized_cov_params(self) -> pd.DataFrame:
        """(X'WX)^-1, with NaN for aliased coefficients."""
        return self._all_covariances(self.solution)

    def _all_covariances(self, errors: Errors) -> pd.DataFrame:
        inverse = errors.covariances(self.picker())[self.numbering.named]
        inverse[self.is_aliased] = inverse[:, self.is_aliased] = np.nan
        return pd.DataFrame(inverse, self._names, self._names, copy=False)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of `params`, of some columns of it, or of ``r_matrix @ params``."""
        scale = self.scale if scale is None else scale
        if r_matrix is None and column is None and other is None:
            if cov_p is not None:
                return cov_p
            robust = self.errors is not self.solution
            return scale * (self._all_covariances(self.errors) if robust else self.normalized_cov_params)
        if cov_p is not None or (r_matrix is None) == (column is None):
            full = np.asarray(self.cov_params(scale=scale, cov_p=cov_p))
            return super().cov_params(r_matrix, column, None, full, other)
        if column is not None:
            left = self.picker(np.atleast_1d(column))
            blank = np.where(self.is_aliased[np.atleast_1d(column)], np.nan, 1.0)
            covariance = scale * (left @ self.errors.covariances(left)) * np.outer(blank, blank)
            return covariance.reshape(np.shape(column) * 2)[()]
        other = r_matrix if other is None else other
        covariance = scale * (self._contrasts(r_matrix) @ self.errors.covariances(self._contrasts(other)))
        return covariance.reshape(np.shape(r_matrix)[:-1] + np.shape(other)[:-1])[()]

    def _contrasts(self, matrix: Any) -> sparse.csr_array:
        """Refuse a contrast that involves an aliased coefficient, unless it is estimable all the same."""
        matrix = np.atleast_2d(matrix)
        if matrix.shape[1] != len(self.is_aliased):
            raise MixedrecError(f"A contrast needs {len(self.is_aliased)} entries, one for each of params.")
        contrasts, solution = self.numbering.renumbered(matrix), self.solution
        if len(doubtful := np.flatnonzero(matrix[:, self.is_aliased].any(axis=1))):
            null = solution.null[self.numbering.positions[solution.aliased] >= 0].T
            excess = abs(contrasts[doubtful] @ null) - NOT_ESTIMABLE * abs(contrasts[doubtful]) @ abs(null)
            if excess.max() > 0:
                names = self._names[self.is_aliased & matrix[doubtful].any(axis=0)]
                raise MixedrecError(
                    f"The hypothesis cannot be tested: it involves the aliased {list_names(names, 5)}. "
                    "To test a whole term, fit the model without it and use compare_f_test."
                )
        return contrasts

    def _hypothesis(self, r_matrix: Any, cov_p: Any) -> tuple[Array, Array, Array]:
        matrix, values = linear_constraint(r_matrix, self.model.exog_names)
        estimates = self._contrasts(matrix) @ self.solution.beta
        cov_p = None if cov_p is None else np.nan_to_num(np.asarray(cov_p))
        return estimates, values, self.cov_params(matrix, cov_p=cov_p)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> ContrastResults:
        """Test linear hypotheses one by one, given as text or as a matrix."""
        estimates, values, covariance = self._hypothesis(r_matrix, cov_p)
        sd = np.sqrt(covariance.diagonal())
        shared = {"effect": estimates, "sd": sd, "df_denom": self.df_resid_inference}
        if self.use_t if use_t is None else use_t:
            return ContrastResults(t=(estimates - values) / sd, **shared)
        return ContrastResults(statistic=(estimates - values) / sd, distribution="norm", **shared)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly."""
        estimates, values, covariance = self._hypothesis(r_matrix, cov_p)
        gaps, df = estimates - values, len(values)
        if invcov is None:
            # Standardised, so that the rank does not depend on the columns' units.
            sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
            gaps, correlation = gaps / sd, covariance / np.outer(sd, sd)
            invcov = np.linalg.pinv(correlation, rtol=1e-12, hermitian=True)
            df = int(np.linalg.matrix_rank(correlation, rtol=1e-12, hermitian=True))
        df = df if df_constraints is None else df_constraints
        chi2 = gaps @ invcov @ gaps * (1 if scalar else np.ones((1, 1)))
        if self.use_t if use_f is None else use_f:
            return ContrastResults(F=chi2 / df, df_denom=self.df_resid_inference, df_num=df)
        return ContrastResults(chi2=chi2, df_denom=df, statistic=chi2, distribution="chi2", distargs=(df,))

    @cached_property
    def fittedvalues(self) -> pd.Series:
        values = combine(self.numbering, self.design.rows, self.solution.beta)
        return pd.Series(values, self.design.index, copy=False)

    @cached_property
    def resid(self) -> pd.Series:
        return self.model.endog - self.fittedvalues

    @cached_property
    def wresid(self) -> pd.Series:
        return self.model.whiten(self.resid)

    @cached_property
    def scale(self) -> float:
        return float(self.ssr / self.df_resid) if self.df_resid else np.nan

    @cached_property
    def llf(self) -> float:
        if not self.df_resid or not self.ssr:
            return np.inf
        log_weights = 0.0 if self.design.rows.weights is None else np.log(self.model.weights).sum()
        return float(log_weights - self.nobs * (np.log(2 * np.pi * self.ssr / self.nobs) + 1)) / 2

    @cached_property
    def predictor(self) -> DummyPredictor:
        return DummyPredictor.of(self.numbering, self.solution, self.design.rows)

    def predict(
        self, exog: Any = None, transform: bool = True, *, bounds: Bounds = None, unseen: str = "error"
    ) -> Any:
        """Predict the response.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the fitted ones. With ``transform=False``, rows of the model matrix.
        bounds : (low, high), optional
            Clip predictions to the rating scale.
        unseen : {"error", "mean"}
            What to do with a level that was not fitted, or with levels that no chain of rows connects.
            ``"mean"`` uses the average effect over the fitted rows.
        """
        if exog is None:
            return pd.Series(clip(self.fittedvalues.to_numpy(), bounds), self.design.index)
        if not transform:
            return clip(self._contrasts(exog) @ self.solution.beta, bounds)
        return self.predictor.predict(exog, bounds, unseen)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> upstream.PredictionResults:
        """Return predictions with their standard errors; ``summary_frame()`` has the intervals.

        ``weights`` are the precisions of the new rows: by default their weights column, or else 1.
        """
        design = self.design
        if exog is None:
            matrix, index = self.numbering.matrix(design.rows), design.index
            weights = design.rows.weights if weights is None else weights
        else:
            matrix = self.numbering.matrix(self.predictor.encode(exog, "error")) if transform else None
            matrix = self._contrasts(exog) if matrix is None else matrix
            index = labelled(np.empty(matrix.shape[0]), exog).index
            if weights is None and design.spec.weights in getattr(exog, "columns", ()):
                weights = exog[design.spec.weights]
        return upstream.PredictionResults(
            matrix @ self.solution.beta,
            self.scale * self.errors.variances(matrix),
            self.scale if weights is None else self.scale / np.asarray(weights, dtype=float),
            df=self.df_resid_inference,
            dist="t" if self.use_t else "norm",
            row_labels=index if row_labels is None else row_labels,
        )

    @property
    def effects(self) -> Effects:
        """``effects(group, term=None, se=True)``: a factor's effects, centred on their mean over the rows.

        The table is indexed by ID, with ``n``, ``estimate`` and ``se``. Where not all levels can be compared,
        a ``component`` column numbers the sets that can, largest first, and each set is centred alone.
        """
        return Effects(self._effects, self)

    def _effects(self, group: str | None = None, term: str | None = None, *, se: bool = True) -> pd.DataFrame:
        block = self.numbering.find(group, term)
        return effects_table(
            self.numbering, self.solution, self.errors, self.design.rows, block, self.scale if se else None
        )

    @cached_property
    def aliased(self) -> list[str]:
        return self._names[self.is_aliased].tolist() if self.is_aliased.any() else []

    @cached_property
    def _graph(self) -> tuple[int, list[str]]:
        blocks, rows = self.numbering.blocks, self.design.rows
        main = [i for i, plain in enumerate(self.numbering.plain) if plain and len(blocks[i].variables) == 1]
        pair = sorted(sorted(main, key=lambda index: -len(blocks[index].levels))[:2])
        if len(pair) < 2 or not self.is_aliased.any():
            return 1, []
        first, second = (rows.z[index].codes for index in pair)
        labels = components(first, second, [len(blocks[index].levels) for index in pair])
        return int(np.sum(np.bincount(labels) > 1)), [blocks[index].name for index in pair]

    @property
    def n_components(self) -> int:
        return self._graph[0]

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out of the fit, cannot be estimated, or is robust."""
        notes = dropped_notes(self.n_dropped)
        if self.n_components > 1:
            notes.append(
                f"The levels of {' and '.join(self._graph[1])} fall into {self.n_components:,} disconnected "
                "components, which no row links. Differences between components are not estimable: compare "
                "coefficients, and predict, only within one."
            )
        if self.aliased:
            notes.append(
                f"Not estimable, so NaN (aliased with earlier columns): {list_names(self.aliased, 8)}."
            )
        if self.errors is not self.solution:
            notes.append(f"{self.cov_kwds['description'].rstrip('.')}.")
        if not self.df_resid:
            notes.append("There are as many coefficients as rows, so there are no standard errors.")
        return notes

    def summary(
        self, yname: Any = None, xname: Any = None, title: Any = None, alpha: float = 0.05, slim: bool = False
    ) -> Any:
        """Return printable tables. Of a term with many coefficients, only the first few are shown."""
        return summarise(self, yname, xname, title, alpha, slim)

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the estimates, never the rows, to one file that `mixedrec.load` reads."""
        from mixedrec.estimators.saving import save

        save(self, fname)

    @classmethod
    def load(cls, fname: str | PathLike[str]) -> Any:
        """Read a file written by `save`."""
        from mixedrec.estimators.saving import load

        return load(fname)

    def remove_data(self) -> None:
        raise MixedrecError(
            "A least-squares fit needs its rows. Use save and mr.load for a model without them."
        )
