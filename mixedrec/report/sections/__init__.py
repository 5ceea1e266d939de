"""The sections of a model's report. Each words the results of a `Study`, and computes none."""
