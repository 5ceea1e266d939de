"""Every target of the benchmark, grouped into suites that can be run apart."""

from dataclasses import dataclass
from functools import partial

from benchmarks.measure import Job
from benchmarks.real_models import MODELS
from benchmarks.targets import Accuracy, Limit, MeanSpeed, Measured, Row, Speed, Target
from benchmarks.workloads import AWKWARD, WORKLOADS

ours = partial(Job, "mixedrec")
REAL = ("insteval", "movielens")
LARGER = ("chem97", "egsingle", "insteval_service", "star", "maximal", "pairs")


@dataclass(frozen=True)
class Suite:
    title: str
    targets: list[Target]
    patience: float = 200  # seconds before a peer is stopped

    @property
    def jobs(self) -> list[Job]:
        return list(dict.fromkeys(job for target in self.targets for job in target.jobs))

    def rows(self, measured: Measured) -> list[Row]:
        return [target.row(measured) for target in self.targets]


def _work(workload: str, what: str) -> str:
    return f"{WORKLOADS[workload].label}: {what}"


def _fit(workload: str, tools: list[str], faster: float | None, task: str = "fit") -> Speed:
    against = tuple(Job(tool, "fit", workload) for tool in tools)
    what = "exact fit" if task == "exact" else "fit"
    return Speed(_work(workload, what), ours(task, workload), against, faster, same_fit=ours(task, workload))


def _gpboost(workload: str, faster: float | None, task: str = "fit") -> Speed:
    work, against = _work(workload, "exact fit" if task == "exact" else "fit"), Job("gpboost", "ml", workload)
    return Speed(work, ours(task, workload), (against,), faster, same_fit=ours("ml", workload))


def _in_r(workload: str, what: str, tool: str, task: str, faster: float) -> Speed:
    job = ours(task, workload)
    return Speed(_work(workload, what), job, (Job(tool, task, workload),), faster, same_fit=job)


def _generalized(workload: str, tools: list[str], faster: float) -> Speed:
    against = tuple(Job(tool, "generalized", workload) for tool in tools)
    return Speed(_work(workload, "fit"), ours("generalized", workload), against, faster)


def _beside_fit(workload: str, what: str, task: str, within: float, fit: str = "fit") -> Speed:
    job, against = ours(task, workload), (ours(fit, workload),)
    return Speed(_work(workload, what), job, against, within=within, label="our fit")


def _beside_pandas(what: str, task: str) -> Speed:
    return Speed(_work("32m", what), ours(task, "32m"), (Job("pandas", "means", "32m"),), within=3)


def _peak(workload: str, gib: float | None, what: str = "peak memory", task: str = "fit") -> Limit:
    return Limit(_work(workload, what), ours(task, workload), "peak_gib", gib, unit="GiB")


def _held_out(workload: str) -> list[Target]:
    job, work = ours("evaluate", workload), _work(workload, "held-out RMSE")
    return [
        Accuracy(work, job, Job("surprise", "baseline", workload), required=True),
        Accuracy(work, job, Job("surprise", "svd", workload), required=False),
        Limit(_work(workload, "coverage of 95% prediction intervals"), job, "coverage", 0.98, low=0.93),
    ]


def _taste(workload: str, faster: float, peers: tuple[str, ...] = ("myfm",)) -> list[Target]:
    job, against = ours("latent", workload), [Job(peer, "taste", workload) for peer in peers]
    accuracy = [Accuracy(_work(workload, "held-out RMSE"), job, peer, required=True) for peer in against]
    return [Speed(_work(workload, "fit and predict"), job, (against[0],), faster), *accuracy]


def _awkward(workload: str) -> list[Target]:
    job, work = ours("summary", workload), _work(workload, "fit and summary")
    released = Job("released", "fit" if workload == "pupils" else "summary", workload)
    return [
        Speed(work, job, (Job("gpboost", "ml", workload),), 30 if workload == "shop" else 2),
        Speed(work, job, (released,), {"pupils": 10, "shop": None}.get(workload, 5)),
        _beside_fit(workload, "HTML report", "report", 10),
    ]


_untuned = tuple(_fit(workload, ["glmm", "mixedlm", "lme4"], 2) for workload in MODELS)
_larger = tuple(_fit(workload, ["lme4", "mixedlm"], 2) for workload in LARGER)

SUITES = {
    "real": Suite(
        "Real ratings",
        [target for w in REAL for target in (_fit(w, ["lme4"], 10, "exact"), _gpboost(w, 3, "exact"))],
    ),
    "models": Suite(
        "Slopes, nesting and covariates",
        [*_larger, MeanSpeed("geometric mean of the six, against the faster peer", _larger, 5)],
    ),
    "untuned": Suite(
        "Twenty more real models",
        [*_untuned, MeanSpeed("geometric mean of the twenty, against the fastest peer", _untuned, 5)],
        patience=6,
    ),
    "shapes": Suite(
        "Sparse and awkward shapes",
        [
            *(target for workload in AWKWARD for target in _awkward(workload)),
            Limit(_work("pupils", "llf_se"), ours("fit", "pupils"), "llf_se", 1),
            Speed(
                _work("shop_10m", "fit"),
                ours("fit", "shop_10m"),
                (ours("fit", "shop"),),
                within=15,
                label="1m rows",
            ),
        ],
        patience=45,
    ),
    "small": Suite(
        "Small models",
        [
            _fit(w, *peer)
            for w in ("sleepstudy", "penicillin")
            for peer in ((["lme4"], 1), (["mixedlm", "glmm"], 1))
        ],
    ),
    "1m": Suite(
        "Up to one million ratings",
        [
            _gpboost("100k", None),
            _fit("100k", ["lme4"], None, "exact"),
            _gpboost("1m", 20),
            _gpboost("1m_communities", 20),
            _fit("1m", ["lme4"], 40, "exact"),
            *(
                Speed(
                    _work("1m", what),
                    ours(task, "1m"),
                    (ours("rebuild", "1m"),),
                    within=0.2,
                    label="building anew",
                )
                for task, what in (
                    ("reweight_in_place", "reweighting in the shards"),
                    ("reweight", "reweighting from the user's order"),
                )
            ),
        ],
    ),
    "10m": Suite(
        "Ten million ratings",
        [
            _gpboost("10m", 20),
            _gpboost("10m_communities", 20),
            _beside_fit("10m", "two-way least squares", "two_way", 1),
            _beside_fit("10m", "predicting every row", "predict", 1),
        ],
    ),
    "32m": Suite(
        "32 million ratings",
        [
            Speed(
                _work("32m", "fit"),
                ours("fit", "32m"),
                (Job("gpboost", "ml", "1m"),),
                1,
                label="GPBoost on 1m",
            ),
            _peak("32m", 3),
            _beside_pandas("moments", "moments"),
            _beside_pandas("one-way least squares", "one_way"),
            _beside_fit("32m", "reading the CSV file", "read_csv", 1, fit="fit_csv"),
            _beside_fit("32m", "top 10 by score for every user", "recommend", 3),
            _beside_fit("32m", "leaderboard", "leaderboard", 3),
        ],
    ),
    "100m": Suite(
        "100 million ratings",
        [
            Speed(
                _work("100m", "fit (ratio per row)"),
                ours("fit", "100m"),
                (ours("fit", "10m"),),
                within=2,
                label="our fit of 10m",
                size=10,
            ),
            _peak("100m", None),
        ],
    ),
    "inference": Suite(
        "Inference",
        [
            *(_in_r(w, "fit and summary", "lmerTest", "summary", 2) for w in (*REAL, *LARGER)),
            *(_in_r(w, "profile intervals", "lme4", "profile", 3) for w in ("sleepstudy", "chem97")),
            *(_in_r(w, "1,000 bootstrap draws", "lme4", "bootstrap", 5) for w in ("sleepstudy", "exam")),
        ],
    ),
    "accuracy": Suite(
        "Five-fold evaluation, against Surprise",
        [
            Speed(
                _work("movielens", "time"),
                ours("evaluate", "movielens"),
                (Job("surprise", "baseline", "movielens"),),
                2,
            ),
            *(target for workload in REAL for target in _held_out(workload)),
        ],
    ),
    "taste": Suite(
        "Latent factors, on an 80/20 split",
        [target for w in REAL for target in _taste(w, 4, ("myfm", "cmfrec", "surprise"))],
    ),
    "taste_10m": Suite(
        "Latent factors for ten million ratings",
        [
            *_taste("10m_taste", 5),
            _peak("10m_taste", 2, task="latent"),
            _beside_fit("10m_taste", "top 10 for every user", "personal_lists", 1, fit="latent_fit"),
        ],
    ),
    "reports": Suite(
        "Reports",
        [
            Speed(
                _work("movielens", "HTML report"),
                ours("report", "movielens"),
                (Job("lme4", "fit", "movielens"),),
                within=5,
                label="one lme4 fit",
            ),
            _beside_fit("32m", "HTML report", "report", 10),
            Limit(_work("32m", "size of the report"), ours("report", "32m"), "megabytes", 5, unit="MB"),
        ],
    ),
    "likes": Suite(
        "Likes and stars",
        [
            *(
                _generalized(f"{w}_likes", *peer)
                for w in REAL
                for peer in ((["gpboost"], 5), (["glmmTMB"], 30))
            ),
            _generalized("1m_likes", ["gpboost"], 20),
            _generalized("insteval_stars", ["ordinal"], 300),
            _beside_fit("32m_stars", "fit, beside a Gaussian one", "generalized", 12),
            _peak("32m_stars", 4, task="generalized"),
        ],
        patience=90,
    ),
    "generalized": Suite(
        "Small generalized models",
        [
            *(
                _generalized(w, ["lme4", "glmmTMB", "mixedlm", "glmm"], 2)
                for w in ("verbagg", "grouseticks", "guimmun", "answers")
            ),
            *(
                Limit(
                    _work("verbagg", f"a new Python process, {what}"),
                    ours(task, "verbagg"),
                    "seconds",
                    None,
                    unit="s",
                )
                for task, what in (("first_compile", "compiling"), ("first_call", "already compiled"))
            ),
        ],
        patience=7,
    ),
    "noise": Suite(
        "Unequal noise",
        [_beside_fit(w, "each user's own noise", "own_noise", 5) for w in ("1m", "32m")],
    ),
    "votes": Suite(
        "Votes, against 100 bootstrap refits",
        [
            Speed(
                _work(w, "rank intervals"),
                ours("rank_votes", w),
                tuple(Job(t, "rank_votes", w) for t in tools),
                10,
            )
            for w, tools in (("votes", ("evalica", "choix")), ("votes_tied", ("evalica",)))
        ],
    ),
    "power": Suite(
        "Power by simulation",
        [
            Speed(
                _work("pilot", "3 sizes x 1,000 runs"),
                ours("power", "pilot"),
                (Job("lmerTest", "power", "pilot"),),
                10,
                label="lme4 and lmerTest, extrapolated from 3 x 30 runs in",
                size=1000 / 30,
            )
        ],
    ),
    "dask": Suite(
        "Dask",
        [
            _beside_fit("32m", "from Parquet on two workers", "dask", 3),
            _peak("32m", 1, "the client's peak memory", "dask"),
        ],
    ),
}
