"""Time every public function and command, with its peak memory, on inputs of 1x, 10x and 100x.

python -m benchmarks.growth [WORD]    only the calls that contain WORD

No other benchmark uses these inputs. A function's memory is the most that Python and NumPy allocate during
the call; a command's is the largest resident size of its process.
"""

import contextlib
import shlex
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import mixedrec as mr

SCALES = (1, 10, 100)
RATINGS = "rating ~ x + genre + (1 | user) + (1 | item)"
DUMMIES = "rating ~ x + C(user) + C(item)"
TRIALS = "y ~ cond * age + (cond | subject) + (1 | item)"
# What a call may use. Each is made anew, off the clock, so that no call finds what another cached.
FRESH = {
    "fit": "mr.mixedlm(RATINGS, data).fit()",
    "mm": "mr.moments(RATINGS, data).fit()",
    "ls": "mr.ols(DUMMIES, data).fit()",
    "study": "mr.mixedlm(TRIALS, trials).fit()",
    "simpler": "mr.mixedlm('y ~ cond + (1 | subject) + (1 | item)', trials).fit()",
}
CALLS = [
    "mr.simulate(len(data) // 25, len(data) // 60, len(data), skew=1)",
    *(f"mr.read_ratings('ratings.{kind}')" for kind in ("csv", "csv.gz", "parquet")),
    *FRESH.values(),
    "mr.mixedlm('y ~ cond', trials, groups='subject', re_formula='cond').fit().random_effects",
    "mr.MixedLM(trials.y, np.ones(len(trials)), trials.subject).fit().summary()",
    *(f"{name}.{call}" for name in ("fit", "mm", "ls") for call in ("summary()", "effects('item')")),
    *(f"{name}.{call}" for name in ("fit", "mm", "ls") for call in ("predict(data)", "save('saved')")),
    *(f"{name}.get_prediction(data).summary_frame()" for name in ("fit", "mm", "ls")),
    "ls.bse",
    "mr.load('model').predict(data)",
    "mr.compare(RATINGS, data).checks",
    "mr.cross_validate(RATINGS, data).summary",
    "mr.leaderboard(fit, 'item', labels='title', data=data)",
    "mr.leaderboard(fit, 'user', top=None)",
    "mr.recommend(fit, data)",
    "mr.fold_in(fit, newcomers)",
    "mr.reliability(fit)",
    "mr.ratings.describe(fit)",
    "mr.ratings.diagnose(fit)",
    *(f"mr.report(RATINGS, data, 'report.{kind}')" for kind in ("html", "md", "tex")),
    *(f"mr.plots.{name}(fit, 'item').savefig('plot.png')" for name in ("shrinkage", "effects")),
    *(f"mr.plots.{name}(fit).savefig('plot.png')" for name in ("counts", "variances", "residuals", "qq")),
    "study.summary()",
    "study.anova()",
    "study.anova(ddf='kenward-roger')",
    "study.marginal_means('cond', by='age').pairs()",
    "study.icc(), study.r2(), study.variance_table()",
    "study.profile_ci()",
    "study.bootstrap(20, n_jobs=1)",
    "mr.anova(simpler, study)",
    "mr.table([simpler, study])",
    "mr.report(TRIALS, trials, 'report.html')",
]
COMMANDS = [
    "--help",
    *(f"fit ratings.csv --method {method} --json" for method in ("reml", "moments", "ols")),
    "predict model ratings.csv -o out.csv",
    "intervals ratings.csv --new ratings.csv -o out.csv",
    *(f"{name} ratings.csv -o out.csv" for name in ("evaluate", "rank", "recommend", "reliability")),
    "report ratings.csv",
]
# A small process in between, since a child's peak memory starts from its parent's.
PEAK_OF_CHILD = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def make_inputs(scale: int) -> dict[str, Any]:
    """Write the files, and return 20,000 ratings with text IDs and an experiment of 1,200 rows, scaled."""
    n, rng = 20_000 * scale, np.random.default_rng(scale)
    data = mr.simulate(n // 25, n // 60, n, skew=0.8, communities=3, bounds=(1, 10), step=0.5, seed=scale)
    user, item = (data[name].astype("str") for name in ("user", "item"))
    genre = np.array(list("abcde"))[data["item"].cat.codes % 5]
    data = data.assign(user="u" + user, item="i" + item, title="Film " + item, genre=genre)
    data["x"] = rng.normal(size=n).round(2)
    data.to_csv("ratings.csv", index=False)
    data.to_csv("ratings.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    data.to_parquet("ratings.parquet")
    mr.mixedlm(RATINGS, data).fit().save("model")
    subjects, items = 40 * scale, int(30 * scale**0.5)
    subject = np.arange(subjects).repeat(30)
    stimulus, cond = rng.integers(items, size=len(subject)), rng.integers(3, size=len(subject))
    y = rng.normal(size=(subjects, 3))[subject, cond] + rng.normal(size=subjects)[subject]
    y += rng.normal(size=items)[stimulus] + rng.normal(size=len(y))
    trials = pd.DataFrame({"y": y, "subject": subject, "item": stimulus, "age": subject % 2 == 0})
    trials["cond"] = np.array(list("abc"))[cond]
    newcomers = data.head(n // 10).assign(user=lambda frame: "new" + frame["user"])
    return {"data": data, "trials": trials, "newcomers": newcomers}


def measure_call(call: str, inputs: dict[str, Any]) -> tuple[float, float]:
    code = compile(call, "<call>", "eval")

    def set_up() -> Callable[[], Any]:
        names = globals() | inputs
        return partial(eval, code, names | {n: eval(FRESH[n], names) for n in FRESH if n in code.co_names})

    run, start = set_up(), perf_counter()
    run()
    seconds, run = perf_counter() - start, set_up()
    tracemalloc.start()
    try:
        run()
        return seconds, tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def measure_command(command: str) -> tuple[float, float]:
    arguments = [sys.executable, "-c", PEAK_OF_CHILD, sys.executable, "-m", "mixedrec", *shlex.split(command)]
    start = perf_counter()
    peak = int(subprocess.run(arguments, check=True, capture_output=True).stdout)
    return perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def rows(word: str, folder: Path) -> Iterator[str]:
    inputs = {}
    for scale in SCALES:
        (folder / str(scale)).mkdir()
        with contextlib.chdir(folder / str(scale)):
            inputs[scale] = make_inputs(scale)
    for name in [*CALLS, *(f"mixedrec {command}" for command in COMMANDS)]:
        cells = []
        for scale in (1, *SCALES) if word in name else ():  # the first run warms up
            with contextlib.chdir(folder / str(scale)):
                try:
                    seconds, peak = (
                        measure_call(name, inputs[scale])
                        if name in CALLS
                        else measure_command(name.removeprefix("mixedrec "))
                    )
                    cells.append(f"{seconds:.3g} s, {peak:,.0f} MiB")
                except mr.MixedrecError:
                    cells.append("refused")
        if cells:
            escaped = name.replace("|", "\\|")
            yield f"| `{escaped}` | {' | '.join(cells[1:])} |"


if __name__ == "__main__":
    print(f"| Call | {' | '.join(f'{scale}x' for scale in SCALES)} |\n|{'---|' * (1 + len(SCALES))}")
    with tempfile.TemporaryDirectory() as temporary:
        for row in rows("".join(sys.argv[1:]), Path(temporary)):
            print(row, flush=True)
