"""The models of contrasts.R. `factor` has three or more levels, and `other` is crossed with it."""


def _case(data, formula, factor, covariate, other=None, family=None):
    names = {"factor": factor, "covariate": covariate, "other": other, "family": family}
    return {"data": data, "formula": formula, "weights": None} | names


CONTRASTS = {
    "chicks": _case("chickweight", "weight ~ Diet * Time + (Time | Chick)", "Diet", "Time"),
    "log_chicks": _case("chickweight", "log(weight) ~ Diet * Time + I(Time^2) + (1 | Chick)", "Diet", "Time"),
    "split_plot": _case("oats_thinned", "crop ~ Variety * nitro + (1 | Block/Variety)", "Variety", "nitro"),
    "factorial": _case("factorial", "y ~ a * b + a * x + (1 | g)", "a", "x", "b"),
    "weighted": _case("weighted", "y ~ a * x + (1 | g)", "a", "x") | {"weights": "w"},
    "singular": _case("singular", "y ~ a * x + (1 | g) + (1 | h)", "a", "x"),
    "binomial": _case(
        "contraception",
        "use ~ livch * age + livch * urban + (1 | district)",
        "livch",
        "age",
        "urban",
        "binomial",
    ),
}
