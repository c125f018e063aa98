"""What `on_limit="close"` tells the caller, whichever way the model is run."""

from llamarail._errors import warn


def warn_closed() -> None:
    warn("the output was closed early to fit the token budget: it is valid, but may be wrong")
