"""Puts the pieces of a reply together, and validates the whole."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from llamarail._backends.request import Request
from llamarail._backends.results import Completion, Partial
from llamarail._constraint import validating_in
from llamarail._decode.budget import warn_closed
from llamarail._decode.loops import loop_message
from llamarail._errors import BackendError, TruncatedError


@dataclass(frozen=True)
class Piece:
    """Whole characters of the answer, or of the thoughts before it, without their markers."""

    text: str
    is_thought: bool = False


@dataclass(frozen=True)
class Ending:
    """Why a generation stopped. `"length"` means that the tokens or the context ran out."""

    reason: Literal["stop", "closed", "length"]
    prompt_tokens: int
    completion_tokens: int
    # The whole answer, where it is not just the pieces joined.
    text: str | None = None
    confidence: dict[str, float] | None = None
    # The text that the model kept repeating, if that is why it was stopped.
    cycle: str | None = None


Events = Generator[Piece | Ending, None, None]


class Transcript:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._is_json = request.constraint._definition.schema is not None
        self._text = ""
        self._thoughts = "" if request.settings.thinks else None
        self._ending: Ending | None = None

    def add(self, event: Piece | Ending) -> Partial[Any] | None:
        """The reply so far, if it has grown."""
        if isinstance(event, Ending):
            self._ending = event
        elif event.text:
            delta = "" if event.is_thought else event.text
            self._text += delta
            if event.is_thought:
                self._thoughts = ((self._thoughts or "") + event.text).lstrip()
            return Partial(delta, self._text, self._thoughts, _is_json=self._is_json)
        return None

    def finish(self, stacklevel: int) -> Partial[Any]:
        """The last partial, which holds the completion. A warning points so many frames up."""
        if (ending := self._ending) is None:
            raise BackendError("the reply broke off before its end")
        text = self._text if ending.text is None else ending.text
        thoughts, count = self._thoughts and self._thoughts.rstrip(), ending.completion_tokens
        if ending.cycle is not None:
            raise _truncated(loop_message(ending.cycle), text, ending)
        if ending.reason != "length":
            with validating_in(self._request.settings.context):
                value = self._request.constraint._parse_output(text)
        elif not (value := self._request.reply and self._request.reply.cut_short(text)):
            message = _truncation_message(self._request, count, bool(thoughts) and not text)
            raise _truncated(message, text, ending)
        if ending.reason == "closed":
            warn_closed(stacklevel + 1)
        reason = "stop" if ending.reason == "length" else ending.reason
        completion = Completion(
            value, text, thoughts, reason, ending.prompt_tokens, count, ending.confidence
        )
        delta = text[len(self._text) :] if text.startswith(self._text) else ""
        return Partial(delta, text, thoughts, completion)


def completion_of(
    request: Request, events: Iterable[Piece | Ending], stacklevel: int
) -> Completion[Any]:
    transcript = Transcript(request)
    for event in events:
        transcript.add(event)
    completion = transcript.finish(stacklevel + 1).completion
    assert completion is not None
    return completion


def _truncated(message: str, text: str, ending: Ending) -> TruncatedError:
    error = TruncatedError(message, text)
    error._token_counts = ending.prompt_tokens, ending.completion_tokens
    return error


def _truncation_message(request: Request, count: int, still_thinking: bool) -> str:
    limit = request.settings.max_tokens
    if limit is not None and count >= limit:
        cause, remedy = f"max_tokens={limit} ran out", "raise it"
    else:
        cause, remedy = f"the output was cut off after {count} tokens", "enlarge the context"
    if still_thinking:
        return f"{cause} while the model was thinking: {remedy}, or set a thinking_budget"
    return f"{cause} before the text was complete: {remedy}, or bound the strings and lists"
