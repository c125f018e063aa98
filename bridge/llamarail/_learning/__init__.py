"""`evaluate` and `learn`: flows over labelled rows, with no model and no socket."""
