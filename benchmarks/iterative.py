"""The iterative solver's errors against the exact one, on hard designs and many seeds."""

import argparse

import pandas as pd

from tests.reference.hard_designs import DESIGNS, errors_against_exact

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    runs = {name: pd.DataFrame([errors_against_exact(name, seed) for seed in seeds]) for name in DESIGNS}
    rows = {
        name: {
            "worst error in SE": found["estimates"].max(),
            "median llf_se": found["llf_se"].median(),
            "RMS of llf error / llf_se": (found["llf_in_se"] ** 2).mean() ** 0.5,
            "lowest share within 3%": found["se_within_3_percent"].min(),
        }
        for name, found in runs.items()
    }
    print(pd.DataFrame(rows).T.round(3).to_string())
