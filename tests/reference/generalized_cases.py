"""The models that generalized.R fits. ``means`` names the factor whose marginal means it stores."""


def _case(data, formula, family, link, fitter, means=None):
    return {
        "data": data,
        "formula": formula,
        "family": family,
        "link": link,
        "fitter": fitter,
        "means": means,
        "weights": None,
    }


_CBPP = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
_USE = "use ~ age + urban + livch + (1 | district)"
_WINE = "rating ~ temp + contact + (1 | judge)"
GENERALIZED = {
    "cbpp": _case("cbpp", _CBPP, "binomial", "logit", "glmer", "period"),
    "cbpp_cloglog": _case("cbpp", _CBPP, "binomial", "cloglog", "glmer"),
    "contraception": _case("contraception", _USE, "binomial", "logit", "glmer", "livch"),
    "contraception_probit": _case("contraception", _USE, "binomial", "probit", "glmer"),
    "wine": _case("wine", _WINE, "ordinal", "logit", "clmm", "temp"),
    "wine_probit": _case("wine", _WINE, "ordinal", "probit", "clmm"),
    "epil": _case("epil", "y ~ trt * lbase + lage + V4 + (1 | subject)", "poisson", "log", "glmer", "trt"),
    "verbagg": _case(
        "verbagg",
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "binomial",
        "logit",
        "glmmTMB",
    ),
}
