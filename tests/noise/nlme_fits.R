# Makes nlme_fits.json. Run in this folder: Rscript nlme_fits.R
library(nlme)
plain <- function(data) {
  as.data.frame(lapply(data, function(x) if (is.factor(x)) factor(as.character(x)) else x))
}
cases <- list(
  orthodont = list(distance ~ age * Sex, Orthodont, ~ 1 | Subject, varIdent(form = ~ 1 | Sex)),
  chickweight = list(log(weight) ~ Time, ChickWeight, ~ Time | Chick, varExp(form = ~ Time)),
  machines = list(score ~ Machine, Machines, ~ 1 | Worker / Machine, varIdent(form = ~ 1 | Machine)),
  oats = list(yield ~ nitro, Oats, ~ 1 | Block / Variety,
              varComb(varIdent(form = ~ 1 | Variety), varExp(form = ~ nitro), varFixed(~ I(1 + nitro))))
)
describe <- function(case, method) {
  fit <- lme(case[[1]], plain(case[[2]]), case[[3]], weights = case[[4]], method = method,
             control = lmeControl(maxIter = 500, msMaxIter = 500, niterEM = 100))
  sds <- residuals(fit) / residuals(fit, type = "pearson")
  list(llf = as.numeric(logLik(fit)), aic = AIC(fit), fe = unname(fixef(fit)),
       se = unname(sqrt(diag(vcov(fit)))), sd_range = range(sds))
}
fits <- lapply(cases, function(case) sapply(c("REML", "ML"), describe, case = case, simplify = FALSE))
jsonlite::write_json(c(list(nlme = format(packageVersion("nlme"))), fits), "nlme_fits.json",
                     digits = I(10), auto_unbox = TRUE, pretty = 1)
