# Take one measurement by the rules of worker.py: Rscript worker.R TOOL TASK CSV FORMULA FAMILY OUTPUT
arguments <- setNames(as.list(commandArgs(trailingOnly = TRUE)), c("tool", "task", "csv", "formula", "family", "output"))
suppressPackageStartupMessages(library(arguments$tool, character.only = TRUE))
ratings <- read.csv(arguments$csv)
model <- as.formula(arguments$formula)
likelihood <- function(fit) list(llf = as.numeric(logLik(fit)))

if (arguments$task %in% c("profile", "bootstrap", "power")) fit <- lmer(model, ratings)
if (arguments$family == "ordinal") ratings$rating <- ordered(ratings$rating)
timed <- switch(arguments$task,
  generalized = function() {
    fit <- switch(arguments$tool,
      lme4 = glmer(model, ratings, family = arguments$family),
      glmmTMB = glmmTMB(model, ratings, family = arguments$family),
      ordinal = clmm(model, data = ratings))
    vcov(fit)
    likelihood(fit)
  },
  fit = function() likelihood(lmer(model, ratings)),
  summary = function() { fit <- lmer(model, ratings); capture.output(summary(fit)); likelihood(fit) },
  profile = function() { confint(fit, method = "profile"); list() },
  power = function() {
    truth <- list(beta = replace(fixef(fit), 2, 0.3), theta = getME(fit, "theta"), sigma = sigma(fit))
    for (copies in c(1, 2, 4)) {
      plan <- do.call(rbind, lapply(seq_len(copies), function(copy) transform(ratings, subject = paste(copy, subject))))
      responses <- simulate(model[-2], 30, seed = 1, newdata = plan, newparams = truth, family = gaussian)
      for (response in responses) {
        plan$y <- response
        anova(suppressMessages(lmer(model, plan)))["cond", "Pr(>F)"]
      }
    }
    list()
  },
  bootstrap = function() {
    bootMer(fit, function(draw) c(fixef(draw), getME(draw, "theta"), sigma(draw)), nsim = 1000, seed = 1)
    list()
  })

now <- function() as.numeric(Sys.time())
run <- function() {
  start <- now()
  facts <- timed()
  c(list(seconds = now() - start), facts)
}
invisible(file.create(arguments$output))
runs <- list(run())
if (runs[[1]]$seconds < 3) {
  start <- now()
  runs <- list(run())
  while (now() - start < 1 && length(runs) < 30) runs <- c(runs, list(run()))
}
result <- c(runs[[which.min(sapply(runs, `[[`, "seconds"))]], runs = length(runs))
if (file.exists("/proc/self/status")) {
  result$peak_gib <- as.numeric(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE))) / 2^20
}
jsonlite::write_json(result, arguments$output, auto_unbox = TRUE, digits = NA)
