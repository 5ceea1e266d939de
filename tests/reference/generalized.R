# Generalized fits: with 25 quadrature nodes where there is one factor, and by glmmTMB otherwise.
source("common.R")
suppressPackageStartupMessages({ library(ordinal); library(emmeans) })

fit_case <- function(case, data) {
  formula <- as.formula(case$formula)
  if (case$fitter == "clmm")
    return(do.call(clmm, list(formula, data, link = case$link, nAGQ = 25,
                              control = clmm.control(gradTol = 1e-7))))
  family <- get(case$family)(case$link)
  if (case$fitter == "glmmTMB") return(glmmTMB::glmmTMB(formula, data, family))
  do.call(glmer, list(formula, data, family, nAGQ = 25,
                      control = glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9), tolPwrss = 1e-12)))
}

# With quadrature, glmer measures the log-likelihood from that of the saturated model.
saturated <- function(fit, family) {
  y <- getME(fit, "y"); n <- weights(fit)
  sum(if (family == "poisson") dpois(y, y, log = TRUE) else dbinom(round(y * n), n, y, log = TRUE))
}

means <- function(fit, case, data) {
  scales <- if (case$fitter == "clmm") {
    by_class <- c(all.vars(formula(fit))[1], case$means)
    list(link = emmeans(fit, case$means, data = data),
         response = emmeans(fit, case$means, mode = "mean.class", data = data),
         probability = emmeans(fit, by_class, mode = "prob", data = data))
  } else {
    list(link = emmeans(fit, case$means, data = data),
         response = emmeans(fit, case$means, type = "response", data = data))
  }
  numbers <- function(grid) {
    table <- as.data.frame(summary(grid))
    at <- match("SE", names(table))
    list(estimate = table[[at - 1]], se = table$SE, p = table$p.value)
  }
  lapply(scales, function(grid) list(table = numbers(grid), pairs = numbers(pairs(grid))))
}

write_results(function(case, data) {
  response <- all.vars(as.formula(case$formula))[1]
  if (case$family == "ordinal") data[[response]] <- ordered(data[[response]])
  fit <- fit_case(case, data)
  tmb <- case$fitter == "glmmTMB"
  estimates <- switch(case$fitter, clmm = coef(fit), glmmTMB = fixef(fit)$cond, fixef(fit))
  errors <- sqrt(diag(as.matrix(if (tmb) vcov(fit)$cond else vcov(fit))))[names(estimates)]
  names <- patsy_names(names(estimates), data)
  list(estimates = as.list(setNames(estimates, names)), se = as.list(setNames(errors, names)),
       variances = lapply(if (tmb) VarCorr(fit)$cond else VarCorr(fit), function(m) m[1, 1]),
       llf = as.numeric(logLik(fit)) + if (case$fitter == "glmer") saturated(fit, case$family) else 0,
       means = if (!is.null(case$means)) means(fit, case, data))
}, c("lme4", "ordinal", "glmmTMB", "emmeans"))
