"""What `on_limit="close"` tells the caller, whichever way the model is run."""

from llamarail._errors import TruncatedError, warn


def check_budget(needed: int, max_tokens: int | None, room: int) -> int:
    """The tokens available to a text, after refusing a budget in which none can finish."""
    if max_tokens is not None and max_tokens < needed:
        raise TruncatedError(
            f"max_tokens={max_tokens} is too small: the output needs at least {needed} tokens"
        )
    if room < needed:
        raise TruncatedError(
            f"the context has room for {room} tokens, and the output needs at least {needed} tokens"
        )
    return room if max_tokens is None else min(max_tokens, room)


def warn_closed() -> None:
    message = "the output was closed early to fit the token budget: it is valid, but may be wrong"
    warn(message)
