# Polished lme4 fits by REML and ML. stored.py lists the models and describes the output.
source("common.R")

write_results(function(case, data) {
  reml <- fit_model(case$formula, data)
  ml <- fit_model(case$formula, data, REML = FALSE, start = getME(reml, "theta"))
  list(reml = describe_fit(reml, data), ml = describe_fit(ml, data))
}, "lme4")
