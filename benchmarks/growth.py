"""Time every public function and command, with its peak memory, on inputs of three sizes.

python -m benchmarks.growth                      every call, and rewrite the table in docs/benchmarks.md
python -m benchmarks.growth WORD ... [--scales 1 100]    print only the calls that contain a WORD

No other benchmark uses these inputs. Each measurement runs in a fork of one warm process, so none finds what
another cached, and none waits for imports. That needs Linux, as does the measure of memory.
"""

import argparse
import contextlib
import ctypes
import importlib
import multiprocessing
import os
import pkgutil
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config

import mixedrec as mr
from mixedrec.cli import main as command_line
from mixedrec.data import atomic_path
from mixedrec.progress import progress_bar

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
START, END = "<!-- growth:start -->", "<!-- growth:end -->"
SCALES = (1, 5, 25)
PLAIN = "rating ~ 1 + (1 | user) + (1 | item)"
RATINGS = "rating ~ x + genre + (1 | user) + (1 | item)"
STARS = "stars ~ x + (1 | user) + (1 | item)"
DUMMIES = "rating ~ x + C(user) + C(item)"
TRIALS = "y ~ cond * age + dose + (cond | subject) + (1 | item)"
CHOICES = "correct ~ cond + (1 | subject) + (1 | item)"
# The fits that a call may use. Each is made off the clock.
FITS = {
    "fit": "mr.mixedlm(RATINGS, data).fit()",
    "mm": "mr.moments(RATINGS, data).fit()",
    "ls": "mr.ols(DUMMIES, data).fit()",
    "noisy": "mr.mixedlm(PLAIN, data, noise='~ (1 | user)').fit()",
    "stars": "mr.glmm(STARS, data, family='ordinal').fit()",
    "taste": "mr.latent(PLAIN, data).fit(sweeps=90)",
    "arena": "mr.pairwise(votes, 'model_a', 'model_b', 'winner').fit()",
    "study": "mr.mixedlm(TRIALS, trials).fit()",
    "simpler": "mr.mixedlm('y ~ cond + (1 | subject) + (1 | item)', trials).fit()",
    "choices": "mr.glmm(CHOICES, trials, family='binomial').fit()",
    "counts": "mr.glmm('errors ~ cond + (1 | subject)', trials, family='poisson').fit()",
}
CALLS = [
    "mr.simulate(len(data) // 25, len(data) // 60, len(data), skew=1)",
    *(f"mr.read_ratings('ratings.{kind}')" for kind in ("csv", "csv.gz", "parquet")),
    "mr.read_ratings('sheet.csv', wide='users')",
    *FITS.values(),
    "mr.mixedlm('y ~ cond', trials, groups='subject', re_formula='cond').fit().random_effects",
    "mr.MixedLM(trials.y, np.ones(len(trials)), trials.subject).fit().summary()",
    "mr.mixedlm('y ~ cond + (1 | subject)', trials, noise='~ cond').fit()",
    "mr.mixedlm('margin ~ 1 + (1 | vs(model_a, model_b))', votes).fit()",
    "mr.mixedlm('margin ~ 1 + (1 | mm(model_a, model_b))', votes).fit()",
    "mr.glmm('errors ~ cond + (1 | subject)', trials, family='negative_binomial').fit()",
    *(
        f"{name}.{call}"
        for call in ("summary()", "effects('item')", "get_prediction(data).summary_frame()", "save('saved')")
        for name in ("fit", "mm", "ls", "stars", "taste")
    ),
    *(f"{name}.predict(data)" for name in ("fit", "mm", "ls", "taste", "mr.load('model')")),
    "stars.predict_proba(data)",
    "counts.resid_pearson, counts.random_effects",
    "noisy.noise_effects('user')",
    "counts.overdispersion()",
    "ls.bse",
    "mr.compare(RATINGS, data).checks",
    "mr.cross_validate(RATINGS, data).summary",
    "mr.cross_validate(STARS, train, family='ordinal', test=test).summary",
    "mr.leaderboard(fit, 'item', labels='title', data=data)",
    "mr.leaderboard(fit, 'user', top=None)",
    "mr.leaderboard(arena), mr.head_to_head(arena), arena.predict_proba(votes)",
    *(f"mr.recommend({name}, data)" for name in ("fit", "stars", "taste")),
    "mr.recommend(taste, data, by='score')",
    "mr.evaluate_recommendations(mr.mixedlm(PLAIN, train).fit(), train, test)",
    "taste.factors('item'), mr.similar(taste, data.item[0])",
    *(f"mr.fold_in({name}, newcomers)" for name in ("fit", "stars", "taste")),
    "mr.reliability(fit)",
    "mr.reliability(fit).alpha",
    "mr.screen_raters(fit)",
    "mr.ratings.describe(fit)",
    "mr.ratings.diagnose(fit)",
    *(f"mr.report(RATINGS, data, 'report.{kind}')" for kind in ("html", "tex")),
    "mr.report(STARS, data, 'report.html', family='ordinal')",
    *(f"mr.plots.{name}(fit, 'item').savefig('plot.png')" for name in ("shrinkage", "effects")),
    *(f"mr.plots.{name}(fit).savefig('plot.png')" for name in ("counts", "variances", "residuals", "qq")),
    "mr.plots.predictions(study, 'dose', by='cond').savefig('plot.png')",
    "study.summary()",
    "study.anova(), study.anova(type=2)",
    "study.anova(ddf='kenward-roger')",
    "study.marginal_means('cond', by='age').pairs()",
    "study.marginal_means('cond').contrast('control')",
    "study.marginal_trends('dose', by='cond').table",
    "choices.marginal_means('cond', scale='response').pairs()",
    "study.icc(), study.r2(), study.variance_table()",
    "study.effect_sizes()",
    "simpler.influence('subject')",
    "simpler.influence()",
    "simpler.profile_ci()",
    "study.simulate(100)",
    "study.bootstrap(20, n_jobs=1)",
    "mr.power(study, 'cond', runs=20, n_jobs=1)",
    "mr.anova(simpler, study)",
    "mr.table([simpler, study])",
    *(f"mr.report({name}).write('report.html')" for name in ("study", "choices")),
]
COMMANDS = [
    *(f"fit ratings.csv --method {method} --json" for method in ("reml", "moments", "ols")),
    "fit ratings.csv --method latent --json",
    "fit stars.csv --family ordinal --json",
    "fit ratings.csv --noise '~ (1 | user)' --json",
    "predict model ratings.csv -o out.csv",
    "intervals ratings.csv --new ratings.csv -o out.csv",
    *(f"{name} ratings.csv -o out.csv" for name in ("evaluate", "rank", "recommend", "reliability")),
    "rank model -o out.csv",
    "raters sheet.csv --wide users -o out.csv",
    "rank votes.csv -o out.csv",
    "report ratings.csv",
    "report votes.csv",
]
_in_this_process: dict[str, Any] = {}


def make_inputs(scale: int) -> dict[str, Any]:
    """Write the files; return 5,000 ratings with text IDs, 1,000 votes and 600 trials, each times `scale`."""
    n, rng = 5000 * scale, np.random.default_rng(scale)
    data = mr.simulate(n // 25, n // 60, n, skew=0.8, communities=3, bounds=(1, 10), step=0.5, seed=scale)
    user, item = (data[name].astype("str") for name in ("user", "item"))
    genre = np.array(list("abcde"))[data["item"].cat.codes % 5]
    data = data.assign(user="u" + user, item="i" + item, title="Film " + item, genre=genre)
    data["x"] = rng.normal(size=n).round(2)
    data["stars"] = np.ceil(data["rating"] / 2).astype(int)
    data.drop(columns="stars").to_csv("ratings.csv", index=False)
    data[["user", "item", "stars"]].to_csv("stars.csv", index=False)
    sheet = (rng.normal(5, 2, (n // 50, 1)) + rng.normal(size=(n // 50, 10))).round().clip(1, 10)
    pd.DataFrame(sheet).add_prefix("rater").rename("clip{}".format).to_csv("sheet.csv", index_label="clip")
    data.to_csv("ratings.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    data.to_parquet("ratings.parquet")
    mr.mixedlm(RATINGS, data).fit().save("model")
    subjects, items = 20 * scale, int(30 * scale**0.5)
    subject = np.arange(subjects).repeat(30)
    stimulus, cond = rng.integers(items, size=len(subject)), rng.integers(3, size=len(subject))
    y = rng.normal(size=(subjects, 3))[subject, cond] + rng.normal(size=subjects)[subject]
    y += rng.normal(size=items)[stimulus] + rng.normal(size=len(y))
    trials = pd.DataFrame({"y": y, "subject": subject, "item": stimulus, "age": subject % 2 == 0})
    trials["cond"] = np.array(list("abc"))[cond]
    trials = trials.assign(dose=rng.normal(size=len(y)), correct=y > 0, errors=rng.poisson(np.exp(y / 4)))
    test = data.sample(frac=0.2, random_state=0)
    frames = {"data": data, "train": data.drop(test.index), "test": test, "votes": make_votes(scale, rng)}
    newcomers = data.head(n // 10).assign(user=lambda frame: "new" + frame["user"])
    return frames | {"trials": trials, "newcomers": newcomers}


def make_votes(scale: int, rng: np.random.Generator) -> pd.DataFrame:
    n, size = 1000 * scale, int(10 * scale**0.5)
    first, strength = rng.integers(size, size=n), rng.normal(size=size)
    second = (first + rng.integers(1, size, size=n)) % size
    margin = strength[first] - strength[second] + rng.logistic(size=n)
    sides = {"model_a": np.char.add("m", first.astype(str)), "model_b": np.char.add("m", second.astype(str))}
    winner = np.select([margin > 0.4, margin < -0.4], list(sides), "tie")
    votes = pd.DataFrame(sides | {"winner": winner})
    votes.to_csv("votes.csv", index=False)
    return votes.assign(margin=margin)


def resident_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text().partition(f"{field}:")[2]
    return int(status.split()[0]) / 1024


def run(call: str) -> None:
    with open(os.devnull, "w") as null, contextlib.redirect_stdout(null), contextlib.redirect_stderr(null):
        if call.startswith("mixedrec "):
            command_line(shlex.split(call)[1:], standalone_mode=False)
        else:
            eval(call, _in_this_process)


def measure(call: str) -> str:
    """Return the call's time, and how far it raises the resident size of the process."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident_mib("RssAnon"), perf_counter()
    try:
        # Workers' memory would go unseen, and the fork could not end until they had timed out.
        with parallel_config("sequential"):
            run(call)
    except mr.MixedrecError:
        return "refused"
    seconds = perf_counter() - start
    # A fork maps the libraries' code again as it runs it, which is no memory of the call's.
    peak = resident_mib("VmHWM") - resident_mib("RssFile") - before
    return f"{seconds:.3g} s, {max(peak, 0):,.0f} MiB"


def column(calls: Sequence[str], scale: int) -> Iterator[str]:
    names = globals() | make_inputs(scale)
    used = {word for call in calls for word in re.findall(r"\w+", call)}
    fits = {name: eval(FITS[name], names) for name in FITS if name in used or FITS[name] in calls}
    _in_this_process.update(names | fits)
    for call in calls:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            yield child.submit(measure, call).result()


def table(calls: Sequence[str], scales: Sequence[int]) -> str:
    for module in pkgutil.walk_packages(mr.__path__, "mixedrec."):
        with contextlib.suppress(ImportError):  # of an extra
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    columns = []
    for scale in scales:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            columns.append(list(progress_bar(column(calls, scale), total=len(calls), desc=f"{scale}x")))
    names = ["`" + call.replace("|", "\\|") + "`" for call in calls]
    rows = [["Call", *(f"{scale}x" for scale in scales)], ["---"] * (1 + len(scales))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [*rows, *zip(names, *columns, strict=True)])


def publish(text: str) -> None:
    page = PAGE.read_text(encoding="utf-8")
    head, tail = page[: page.index(START)], page[page.index(END) :]
    with atomic_path(PAGE) as path:
        path.write_text(f"{head}{START}\n\n{text}\n\n{tail}", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--scales", nargs="+", type=int, default=SCALES)
    options = parser.parse_args()
    every = [*CALLS, *(f"mixedrec {command}" for command in COMMANDS)]
    chosen = [call for call in every if any(word in call for word in options.words or [""])]
    print(text := table(chosen, options.scales))
    if chosen == every and tuple(options.scales) == SCALES:
        publish(text)
