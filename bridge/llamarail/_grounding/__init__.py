"""A source's spans, how they may be spelled, and where a value stands."""
