"""`extract`: documents of any length, read in passages."""
