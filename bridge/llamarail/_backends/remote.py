"""What the HTTP back ends share: thinking freely in one request, then answering in another."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from llamarail._backends.base import Backend, Ending, Events, Piece
from llamarail._backends.http import Connection, Json
from llamarail._chat.thinking import Thoughts, closing_text, without_thinking
from llamarail._decode.settings import Settings

# Continues the rendered chat and the given text after it, for at most so many tokens.
Continuation = Callable[[str, int | None], Events]

# Both servers name these as `Settings` does.
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed")
# Both servers read this as "until the context is full".
_NO_LIMIT = -1


class RemoteBackend(Backend):
    _connection: Connection

    @property
    def url(self) -> str:
        """The server's base URL."""
        return self._connection.url

    def close(self) -> None:
        self._connection.close()


def sampling(settings: Settings) -> Json:
    return {name: value for name in SAMPLING if (value := getattr(settings, name)) is not None}


def token_limit(limit: int | None) -> int:
    return _NO_LIMIT if limit is None else limit


def think_then_answer(
    chat: str, settings: Settings, think: Continuation, answer: Continuation
) -> Events:
    """Write the reply to a rendered chat. `think` stops at the end marker and leaves it out.

    A server's grammar applies from the first token, so the thoughts cannot share its request.
    """
    end, budget, max_tokens = settings.thinking_end, settings.thinking_budget, settings.max_tokens
    if not settings.thinks:
        yield from answer(without_thinking(chat, end).removeprefix(chat), max_tokens)
        return

    written, first = "", None
    if budget != 0:
        limit = min((count for count in (budget, max_tokens) if count is not None), default=None)
        written, first = yield from _relay_thoughts(think("", limit), end)
        used = first.completion_tokens
        ran_out = first.reason == "length" and (budget is None or used < budget)
        if ran_out or (max_tokens is not None and used >= max_tokens):
            yield replace(first, reason="length")
            return
        max_tokens = max_tokens and max_tokens - used

    with closing(answer(written.removesuffix("\n") + closing_text(end), max_tokens)) as events:
        while isinstance(event := next(events), Piece):
            yield event
    if first:
        total = first.completion_tokens + event.completion_tokens
        event = replace(event, prompt_tokens=first.prompt_tokens, completion_tokens=total)
    yield event


def _relay_thoughts(events: Events, end: str) -> Generator[Piece, None, tuple[str, Ending]]:
    """Pass the pieces on without their markers, and return what was written with the ending."""
    thoughts = Thoughts(end)
    written = ""
    with closing(events):
        while isinstance(event := next(events), Piece):
            written += event.text
            yield Piece(thoughts.add(event.text), is_thought=True)
    yield Piece(thoughts.flush(), is_thought=True)
    return written, event
