"""Tool calls in each family's own syntax: learning it, writing its grammar, and reading it."""
