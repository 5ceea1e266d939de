"""A `Spec` as plain values and arrays."""
