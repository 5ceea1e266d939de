# Tests, marginal means and profile intervals. stored.py lists the models and describes the output.
source("common.R")
suppressPackageStartupMessages(library(emmeans))

columns <- function(table, names) {
  table <- as.data.frame(table)
  kept <- names[names %in% colnames(table)]
  data.frame(setNames(table[kept], names(kept)), row.names = NULL)
}

coefficient_table <- function(ddf, fit, data) {
  table <- coef(summary(fit, ddf = ddf))
  cbind(name = patsy_names(rownames(table), data),
        columns(table, c(estimate = "Estimate", se = "Std. Error", df = "df", t = "t value", p = "Pr(>|t|)")))
}

type_three <- function(ddf, fit) {
  table <- anova(fit, type = 3, ddf = ddf)
  cbind(term = rownames(table), columns(table, c(F = "F value", df_num = "NumDF", df_den = "DenDF", p = "Pr(>F)")))
}

marginal_means <- function(ddf, fit, spec, data) {
  means <- emmeans(fit, spec$factor, by = spec$by, at = as.list(spec$at), lmer.df = tolower(ddf), data = data)
  by <- setNames(nm = as.character(spec$by))
  contrasts <- function(adjust) columns(summary(pairs(means, adjust = adjust)), c(
    contrast = "contrast", by, estimate = "estimate", se = "SE", df = "df", t = "t.ratio", p = "p.value"))
  list(table = columns(summary(means), c(setNames(nm = spec$factor), by, estimate = "emmean", se = "SE",
                                         df = "df", lower = "lower.CL", upper = "upper.CL")),
       tukey = contrasts("tukey"), holm = contrasts("holm"))
}

# With weights, lme4 2.0.6's profile limits for fixed effects are far from where its own likelihood
# has fallen by 1.92. So find those points directly, holding the coefficient in an offset.
limits_by_refitting <- function(name, fit, data) {
  X <- getME(fit, "X")
  data$others <- X[, colnames(X) != name]
  bars <- sprintf("(%s)", sapply(reformulas::findbars(formula(fit)), deparse1))
  held <- reformulate(c("0", "others", "offset(known)", bars), formula(fit)[[2]])
  excess <- function(value) {
    data$known <- value * X[, name]
    data$precision <- weights(fit)
    deviance(fit_model(held, data, "precision", REML = FALSE)) - deviance(fit) - qchisq(0.95, 1)
  }
  reach <- 5 * sqrt(vcov(fit)[name, name])
  sapply(c(-reach, reach), function(step) uniroot(excess, fixef(fit)[name] + c(0, step), tol = 1e-8)$root)
}

profile_intervals <- function(fit, data) {
  # Steps of 0.2 in zeta, under half the default, and only as far as 2.5: the limits lie at 1.96.
  alphamax <- pchisq(2.5^2, attr(logLik(fit), "df"), lower.tail = FALSE)
  curves <- profile(fit, delta = 0.2, alphamax = alphamax, signames = FALSE)
  limits <- confint(curves)
  if (any(weights(fit) != 1)) for (name in names(fixef(fit))) limits[name, ] <- limits_by_refitting(name, fit, data)
  rename <- function(name) {
    parts <- regmatches(name, regexec("^(sd|cor)_(.*)\\|(.*)$", name))[[1]]
    if (!length(parts)) return(patsy_names(name, data))
    terms <- patsy_names(strsplit(parts[3], ".", fixed = TRUE)[[1]], data)
    sprintf("%s_%s|%s", parts[2], paste(terms, collapse = "."), parts[4])
  }
  data.frame(name = sapply(rownames(limits), rename), lower = limits[, 1], upper = limits[, 2], row.names = NULL)
}

likelihood_ratio <- function(smaller, case, data) {
  small <- fit_model(smaller, data, case$weights, REML = FALSE)
  large <- fit_model(case$formula, data, case$weights, REML = FALSE)
  list(smaller = smaller, rows = columns(anova(small, large), c(
    npar = "npar", aic = "AIC", bic = "BIC", llf = "logLik", chisq = "Chisq", df = "Df", p = "Pr(>Chisq)")))
}

write_results(function(case, data) {
  plain <- fit_model(case$formula, data, case$weights)
  fit <- fit_model(case$formula, data, case$weights, fitter = lmerTest::lmer)
  # pbkrtest leaves the weights out of its covariance structure.
  unweighted <- is.null(case$weights)
  methods <- c(satterthwaite = "Satterthwaite", "kenward-roger" = if (unweighted) "Kenward-Roger")
  list(reml = describe_fit(plain, data),
       coef = lapply(methods, coefficient_table, fit, data),
       anova = lapply(methods, type_three, fit),
       vcov = list(names = patsy_names(names(fixef(fit)), data), plain = unname(as.matrix(vcov(fit))),
                   adjusted = if (unweighted) unname(as.matrix(pbkrtest::vcovAdj(plain))[, ])),
       means = lapply(case$means, function(spec) c(spec, lapply(methods, marginal_means, fit, spec, data))),
       profile = profile_intervals(fit_model(case$formula, data, case$weights, REML = FALSE), data),
       lrt = lapply(case$smaller, likelihood_ratio, case, data))
}, c("lme4", "lmerTest", "pbkrtest", "emmeans"))
