"""Look for small designs on which mixedrec stops below the best of many dense restarts.

python -m benchmarks.search               check mixedrec against the stored optima
python -m benchmarks.search --store 1000  recompute the stored optima (minutes)
"""

import argparse
import json
import sys

import numpy as np
from tqdm import tqdm

import mixedrec as mr
from tests.reference import designs, stored


def store(count: int) -> None:
    llf = [round(designs.best_llf(seed), 7) for seed in tqdm(range(count), disable=None)]
    text = json.dumps({"restarts": designs.RESTARTS, "llf": llf}, indent=0)
    (stored.FOLDER / "optima.json").write_text(text + "\n")


def check(seeds: list[int] | None) -> bool:
    """Print each design that fails, then the totals. Return whether all passed."""
    optima = designs.stored_optima()
    seeds = seeds or list(range(len(optima)))
    gaps, failures = [], 0
    for seed in tqdm(seeds, disable=None):
        case = designs.design(seed)
        try:
            fit = mr.mixedlm(case.formula, case.frame, weights=case.weights).fit(reml=case.reference.reml)
        except (mr.MixedrecError, mr.ConvergenceError, np.linalg.LinAlgError) as error:
            fault = repr(error)
        else:
            gaps.append(fit.llf - optima[seed])
            if gaps[-1] >= -designs.TOLERANCE and fit.converged:
                continue
            fault = f"llf - best = {gaps[-1]:.3g}, converged = {fit.converged}"
        failures += 1
        print(f"seed {seed}: {case.formula}, {'REML' if case.reference.reml else 'ML'}: {fault}")
    above = sum(gap > designs.TOLERANCE for gap in gaps)
    print(f"{failures} of {len(seeds)} designs failed; {above} fits beat the reference")
    print(f"llf - best: from {min(gaps, default=np.nan):.3g} to {max(gaps, default=np.nan):.3g}")
    return failures == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", type=int, metavar="DESIGNS")
    parser.add_argument("--seeds", type=int, nargs="+", help="check only these designs")
    args = parser.parse_args()
    if args.store:
        store(args.store)
    else:
        sys.exit(not check(args.seeds))
