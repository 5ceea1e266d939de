# Contrasts of marginal means and trends (emmeans), and type II tests (lmerTest), for contrast_cases.py.
source("common.R")
suppressPackageStartupMessages(library(emmeans))
emm_options(lmer.df = "satterthwaite")
set.seed(1)

numbers <- function(grid, ...) {
  table <- summary(grid, infer = TRUE, ...)
  limits <- attr(table, "clNames")
  list(estimate = I(table[[attr(table, "estName")]]), se = I(table$SE), df = I(table$df), p = I(table$p.value),
       lower = I(table[[limits[1]]]), upper = I(table[[limits[2]]]))
}

# emmeans rounds df to a whole number for the multivariate t, and integrates at random to about 0.001.
# So its estimates are also adjusted here by a deterministic integral, at the df themselves.
exact_mvt <- function(grid) {
  found <- numbers(grid, adjust = "none")
  correlation <- cov2cor(vcov(grid))
  widths <- seq(0.02, 9, length.out = 120)
  inside <- sapply(widths, function(w) mvtnorm::pmvnorm(
    rep(-w, nrow(correlation)), rep(w, nrow(correlation)), corr = correlation, algorithm = mvtnorm::Miwa(steps = 2048)))
  smooth <- splinefun(c(0, widths), c(0, inside))
  normal <- function(w) ifelse(w < 9, 1 - smooth(pmin(w, 9)), 0)
  tail <- function(t, df) if (is.infinite(df)) normal(t) else
    mean(normal(t * sqrt(qchisq(ppoints(20000), df) / df)))
  reach <- found$se * sapply(found$df, function(df) uniroot(function(t) tail(t, df) - 0.05, c(1, 20), tol = 1e-8)$root)
  modifyList(found, list(p = I(mapply(tail, abs(found$estimate / found$se), found$df)),
                         lower = found$estimate - reach, upper = found$estimate + reach))
}

all_contrasts <- function(grid) {
  custom <- list(mine = c(0.5, 0.5, -1, 0)[seq_len(nrow(grid@grid))])
  list(table = numbers(grid), pairwise = numbers(pairs(grid)), poly = numbers(contrast(grid, "poly")),
       custom = numbers(contrast(grid, custom)),
       control = exact_mvt(contrast(grid, "trt.vs.ctrl")), consecutive = exact_mvt(contrast(grid, "consec")),
       control_rounded = numbers(contrast(grid, "trt.vs.ctrl"), adjust = "mvt"),
       adjusted = sapply(c("fdr", "holm", "bonferroni", "sidak", "none"),
                         function(adjust) numbers(pairs(grid), adjust = adjust), simplify = FALSE))
}

write_results(function(case, data) {
  gaussian <- is.null(case$family)
  fit <- if (gaussian) fit_model(case$formula, data, case$weights, fitter = lmerTest::lmer) else
    do.call(glmmTMB::glmmTMB, list(as.formula(case$formula), data, family = case$family))
  means <- emmeans(fit, case$factor, data = data)
  trends <- emtrends(fit, case$factor, var = case$covariate, delta.var = 1e-6, data = data)
  found <- list(means = all_contrasts(means), trends = all_contrasts(trends),
                response = list(table = numbers(means, type = "response"),
                                pairwise = numbers(pairs(means), type = "response")))
  if (!is.null(case$other)) {
    cells <- emmeans(fit, c(case$factor, case$other), data = data)
    found$interaction <- numbers(contrast(cells, interaction = "pairwise"))
    found$within <- numbers(pairs(cells, by = case$other))
  }
  if (gaussian) {
    tests <- anova(fit, type = 2)
    found$type2 <- data.frame(term = rownames(tests), F = tests$`F value`, df_num = tests$NumDF,
                              df_den = tests$DenDF, p = tests$`Pr(>F)`)
  }
  found
}, c("lme4", "lmerTest", "emmeans", "glmmTMB", "mvtnorm"))
