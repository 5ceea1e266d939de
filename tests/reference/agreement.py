"""What it means for a fit to agree with a reference."""

import numpy as np
import pytest


def assert_agrees(fit, *, llf, fe, se, scale, varcorr):
    """Hold a fit to a reference, given as dictionaries by coefficient and by group.

    Log-likelihood within 1e-4, fixed effects within 0.01 standard errors, standard errors and the
    residual variance within 0.1%, covariances within 1% of their matrix's largest entry.
    """
    assert fit.converged
    # A polished reference cannot be beaten by much: a higher value would be a wrong formula.
    assert -1e-4 <= fit.llf - llf <= 1e-3, f"llf is {fit.llf}, not {llf}"
    assert sorted(fit.fe_params.dropna().index) == sorted(fe)
    for name in fe:
        assert abs(fit.fe_params[name] - fe[name]) <= 0.01 * se[name], name
        assert fit.bse_fe[name] == pytest.approx(se[name], rel=1e-3, abs=0), name
    assert fit.scale == pytest.approx(scale, rel=1e-3, abs=0)
    assert sorted(fit.varcorr) == sorted(varcorr)
    for group, cov in varcorr.items():
        allowed = max(0.01 * np.abs(cov).max(), 1e-8 * scale)
        np.testing.assert_allclose(fit.varcorr[group], cov, rtol=0, atol=allowed, err_msg=group)
