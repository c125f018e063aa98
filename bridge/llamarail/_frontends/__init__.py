"""The public functions that build a `Constraint`."""
