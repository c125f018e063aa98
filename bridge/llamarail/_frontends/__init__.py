"""Each kind of constraint, from what the user gives to a `Compiled`."""
