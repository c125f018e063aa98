"""A caller's arguments, checked and put in the one form that back ends read."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Self

from pydantic import ValidationError

from llamarail._chat.description import CHOICE_PREFILL, describe
from llamarail._chat.examples import example_turns
from llamarail._chat.messages import (
    Message,
    Prompt,
    add_instruction,
    first_turn,
    last_user_text,
    read_messages,
)
from llamarail._constraint import Constraint, validating_in
from llamarail._decode.loops import LoopDetector
from llamarail._decode.settings import Options, Settings
from llamarail._errors import OutputError

_CACHE_SECONDS = 30


@dataclass(frozen=True)
class Request:
    """One generation. Each message's content is a string, and the shape is already described."""

    messages: list[Message]
    constraint: Constraint[Any]
    settings: Settings
    # The user's last message as the caller wrote it. Requests tend to share all that comes before.
    user_text: str
    # The examples and the description, with no text to answer. Empty if nothing is described.
    blank: list[Message] = field(default_factory=list)
    # Written for the model at the start of its reply, by the back ends that can.
    prefill: str = ""

    def retry(self, error: object) -> Self | None:
        """The request that tells the model why its answer was refused, if another try is left."""
        if not isinstance(error, OutputError) or not self.settings.retries:
            return None
        turns = [
            {"role": "assistant", "content": error.text},
            {
                "role": "user",
                "content": f"That was refused:\n{_reasons(error)}\nAnswer again, corrected.",
            },
        ]
        settings = replace(self.settings, retries=self.settings.retries - 1)
        return replace(self, messages=[*self.messages, *turns], settings=settings)

    def loop_detector(self) -> LoopDetector | None:
        """A caller who sets `max_tokens` has said how long to go on."""
        if self.settings.max_tokens is not None:
            return None
        prompt = "\n".join(message["content"] for message in self.messages)
        return LoopDetector(self.constraint.matcher, prompt)


@dataclass(frozen=True)
class Task:
    """A constraint and its options, for any number of prompts."""

    constraint: Constraint[Any]
    settings: Settings
    description: str
    examples: list[Message]

    @classmethod
    def of(cls, output: object, options: Options, room: int) -> Self:
        """`room` is the most characters for the description."""
        known = [option.name for option in fields(Settings)]
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
        settings, unbound = Settings(**options), _as_constraint(output)
        constraint = unbound._with_source(settings.source)
        description = describe(constraint, room) if settings.describe else ""
        with validating_in(settings.context):
            examples = example_turns(settings.examples or (), unbound)
        return cls(constraint, settings, description, examples)

    def request(self, prompt: Prompt) -> Request:
        messages = read_messages(prompt)
        user_text = last_user_text(messages)
        # After thoughts, examples or the caller's own start of a reply, it would be out of place.
        starts_afresh = not (self.settings.thinks or self.examples)
        starts_afresh &= messages[-1]["role"] != "assistant"
        is_choice = bool(self.constraint._definition.options and self.description)
        return Request(
            self._instructed(messages),
            self.constraint._bind(user_text),
            self.settings,
            user_text,
            blank=self._instructed(read_messages("")) if self.description else [],
            prefill=CHOICE_PREFILL if is_choice and starts_afresh else "",
        )

    def _instructed(self, messages: list[Message]) -> list[Message]:
        """A chat with the examples after its system text, and with the description."""
        start = first_turn(messages)
        examples = [dict(turn) for turn in self.examples]
        add_instruction(examples[: first_turn(examples) + 1], self.description)
        # Straight after the examples, the description need not be given again.
        if not examples or len(messages) - start != 1:
            add_instruction(messages, self.description)
        return [*messages[:start], *examples, *messages[start:]]


def _reasons(error: OutputError) -> str:
    """A validator's own words. Pydantic's full message repeats the input and adds links."""
    cause = error.__cause__
    while isinstance(cause, OutputError):
        cause = cause.__cause__
    if not isinstance(cause, ValidationError):
        return str(error)
    faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in cause.errors())
    return "\n".join(fault.removeprefix(": ") for fault in faults)


def _as_constraint(output: Any) -> Constraint[Any]:
    if isinstance(output, Constraint):
        return output
    if isinstance(output, (str, Mapping, list)):
        raise TypeError(
            f"expected a constraint or a type, not a {type(output).__name__}: "
            "wrap it in regex(), json_schema(), choice() or tools()"
        )
    # Only classes are cached: unions that differ in order are equal, yet validate differently.
    if isinstance(output, type):
        return _typed_class(output, period=time.monotonic() // _CACHE_SECONDS)
    return _typed(output)


def _typed(annotation: Any) -> Constraint[Any]:
    from llamarail._frontends.typed import typed

    return typed(annotation)


@lru_cache(maxsize=32)
def _typed_class(annotation: type, period: float) -> Constraint[Any]:
    """An entry lasts one period, since compiling fixes the "now" of a `FutureDatetime`."""
    return _typed(annotation)
