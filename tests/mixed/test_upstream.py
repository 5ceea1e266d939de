"""statsmodels' own installed tests of MixedLM, pointed at our class."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

# Each is explained in docs/from-statsmodels.md.
DELIBERATE = {
    "test_fit_unsupported_kwargs_ignored",  # cov_type= is refused, not ignored with a warning
    "test_fit_unsupported_kwargs_warns",
    "test_from_formula_missing_kwarg_forwarded",  # rows with missing values are dropped by default
    "test_pastes_vcomp",  # AIC and BIC exist under REML
    "test_summary_col",  # lme4's standard errors, and t tests
}


def pytest_collection_modifyitems(items):
    """Runs in the child process, which loads this file as a plugin."""
    import mixedrec

    for item in items:
        item.module.MixedLM = mixedrec.MixedLM


def test_public_interface_cases_pass_except_for_deliberate_differences(tmp_path):
    upstream = Path(find_spec("statsmodels").origin).parent / "regression" / "tests" / "test_lme.py"
    options = [
        "-p",
        "test_upstream",
        "-p",
        "no:cacheprovider",
        "--noconftest",
        "-c",
        os.devnull,
        "-k",
        "not SMW",
        "-q",
        "-rf",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", str(upstream), *options, "--tb=short", "--disable-warnings"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(__file__).parents[up]) for up in (0, 2))},
        capture_output=True,
        text=True,
    )
    failed = set(re.findall(r"^FAILED \S*::(\S+)", done.stdout, re.MULTILINE))
    assert failed == DELIBERATE, done.stdout
    assert f"{len(DELIBERATE)} failed, {91 - len(DELIBERATE)} passed" in done.stdout
