# Writes r_columns.json: R's model matrices for the fitted rows and for new ones.
library(splines)
old <- data.frame(x = round(sin(1:12) * 3 + 1:12 / 4, 2), z = 1:12 / 2, k = rep(c(0, 1, 2), 4), f = rep(c("a", "b", "c"), each = 4))
new <- data.frame(x = c(-9, 0.3, 11), z = c(0.1, 2, 20), k = c(2, 0, 1), f = c("c", "c", "b"))
terms <- c(
  "factor(k)", "as.factor(k)", "factor(k, levels = c(2, 0, 1))", "relevel(factor(f), ref = 'b')",
  "relevel(factor(k), 2)", "relevel(factor(k), '2')", "C(factor(f), contr.sum)", "poly(x, 3)", "poly(x, 2, raw = TRUE)",
  "poly(z, degree = 2, raw = F)", "ns(x, 3)", "ns(x, df = 1)", "0 + ns(z, df = 4, intercept = TRUE)",
  "ns(z, knots = c(2, 3), Boundary.knots = c(1, 5))", "ifelse(x > 0, z, -1)", "ifelse(k == 1, 'one', 'other')",
  "log10(z) + log1p(z) + log(z, 2) + log(z + 1, base = 3)", "I(-x^2 + 1) + I(2^-z) + I(z^k)", "(x + z + k)^2",
  "pmin(x, 1) + sin(2 * pi * z / 7)", "I((x > 0) == TRUE)"
)
columns <- lapply(setNames(terms, terms), function(term) {
  frame <- model.frame(as.formula(paste("~", term)), old)
  learned <- terms(frame)
  later <- suppressWarnings(model.frame(learned, new, xlev = .getXlevels(learned, frame)))
  fitted <- model.matrix(learned, frame)
  unname(rbind(fitted, model.matrix(learned, later, contrasts.arg = attr(fitted, "contrasts"))))
})
jsonlite::write_json(list(old = old, new = new, columns = columns), "r_columns.json", digits = 10)
