# Shared by the scripts that regenerate.py runs as: Rscript SCRIPT DATA_FOLDER OUTPUT
suppressPackageStartupMessages({ library(lme4); library(jsonlite) })
arguments <- commandArgs(trailingOnly = TRUE)

polished <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-8, maxfun = 1e5),
                        calc.derivs = FALSE, check.conv.singular = "ignore")

read_data <- function(name) {
  stem <- file.path(arguments[1], name)
  data <- read.csv(paste0(stem, ".csv"), colClasses = readLines(paste0(stem, ".classes")))
  # Radix order is Python's order, whatever the locale.
  as_factor <- function(x) if (is.character(x)) factor(x, sort(unique(x), method = "radix")) else x
  as.data.frame(lapply(data, as_factor))
}

# The data goes into the call itself, so that refits by other packages find it.
fit_model <- function(formula, data, weights = NULL, ..., fitter = lme4::lmer) {
  do.call(fitter, list(as.formula(formula), data, weights = if (!is.null(weights)) data[[weights]],
                       control = polished, ...))
}

# "(Intercept)" becomes "Intercept", and "aq:x" becomes "a[T.q]:x".
patsy_names <- function(names, data) {
  known <- c("(Intercept)" = "Intercept")
  for (column in names(Filter(is.factor, data))) {
    levels <- levels(data[[column]])
    known[paste0(column, levels)] <- sprintf("%s[T.%s]", column, levels)
  }
  rename <- function(parts) paste(ifelse(parts %in% names(known), known[parts], parts), collapse = ":")
  vapply(strsplit(names, ":", fixed = TRUE), rename, "")
}

describe_fit <- function(fit, data) {
  coefficients <- patsy_names(names(fixef(fit)), data)
  groups <- names(getME(fit, "cnms"))
  blocks <- split(unclass(VarCorr(fit)), factor(groups, unique(groups)))
  modes <- as.data.frame(ranef(fit, condVar = TRUE))
  first_levels <- function(rows) {
    rows <- rows[rows$grp %in% head(unique(rows$grp), 3), ]
    data.frame(level = as.character(rows$grp), term = patsy_names(as.character(rows$term), data),
               estimate = rows$condval, se = rows$condsd)
  }
  list(llf = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit), scale = sigma(fit)^2,
       nobs = nobs(fit), singular = isSingular(fit),
       fe = as.list(setNames(fixef(fit), coefficients)),
       se = as.list(setNames(sqrt(diag(as.matrix(vcov(fit)))), coefficients)),
       varcorr = lapply(blocks, function(b) unname(as.matrix(Matrix::bdiag(lapply(b, function(m) m[, ]))))),
       effects = lapply(split(modes, modes$grpvar), first_levels))
}

write_results <- function(describe, packages) {
  cases <- read_json(file.path(arguments[1], "cases.json"))
  results <- Map(function(name, case) {
    message(name)
    c(case[c("data", "formula", "weights")], r_formula = deparse1(as.formula(case$formula)),
      describe(case, read_data(case$data)))
  }, names(cases), cases)
  versions <- c(R = format(getRversion()), sapply(packages, function(p) format(packageVersion(p))))
  write_json(list(versions = as.list(versions), cases = results), arguments[2], digits = I(12),
             auto_unbox = TRUE, null = "null", na = "null", pretty = 1)
}
