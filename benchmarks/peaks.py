"""How often the default fit, which restarts only where it sees reason, misses what restarts would find."""

import argparse

from tests.reference.designs import TOLERANCE, shortfalls

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=3000)
    found = [shortfalls(seed) for seed in range(parser.parse_args().designs)]
    for name, gaps in zip(("One start", "The default fit"), zip(*found, strict=True), strict=True):
        missed = {seed: round(gap, 3) for seed, gap in enumerate(gaps) if gap > TOLERANCE}
        print(f"{name} falls short on {len(missed)} of {len(found)} designs: {missed}")
