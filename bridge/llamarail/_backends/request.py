"""A caller's arguments, checked and put in the one form that back ends read."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

from llamarail._chat.messages import Message, Prompt, add_instruction, read_messages
from llamarail._constraint import Constraint
from llamarail._decode.settings import Options, Settings

_CACHE_SECONDS = 30


@dataclass(frozen=True)
class Request:
    """One generation. Each message's content is a string, and the shape is already described."""

    messages: list[Message]
    constraint: Constraint[Any]
    settings: Settings
    # The user's last message as the caller wrote it. Requests tend to share all that comes before.
    user_text: str


@dataclass(frozen=True)
class Task:
    """A constraint and its options, for any number of prompts."""

    constraint: Constraint[Any]
    settings: Settings

    @classmethod
    def of(cls, output: object, options: Options) -> Self:
        known = [option.name for option in fields(Settings)]
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
        settings = Settings(**options)
        return cls(_as_constraint(output), settings)

    def request(self, prompt: Prompt) -> Request:
        messages = read_messages(prompt)
        user_text = next((it["content"] for it in reversed(messages) if it["role"] == "user"), "")
        if self.settings.describe:
            add_instruction(messages, self.constraint._definition.describe())
        return Request(messages, self.constraint, self.settings, user_text)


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
