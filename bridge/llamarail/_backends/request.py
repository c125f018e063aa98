"""A caller's arguments, checked and put in the one form that back ends read."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Literal, TypedDict

from llamarail._constraint import Constraint
from llamarail._grammar.nodes import is_encodable

Prompt = str | Sequence[Mapping[str, Any]]
Message = dict[str, Any]

# llama.cpp reads the next number as "pick a seed at random".
MAX_SEED = 2**32 - 2
_MAX_INT32 = 2**31 - 1
_CACHE_SECONDS = 30


class Options(TypedDict, total=False):
    """The keyword arguments of `generate`, `complete` and `stream`. `Settings` has the defaults."""

    max_tokens: int | None
    on_limit: Literal["raise", "close"]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    seed: int | None
    describe: bool
    thinking: bool | None
    thinking_budget: int | None
    thinking_end: str


@dataclass(frozen=True)
class Settings:
    """`Options`, checked and with their defaults."""

    # Counts thoughts and text, but not the end token. None is the room left in the context.
    max_tokens: int | None = None
    on_limit: Literal["raise", "close"] = "raise"
    temperature: float = 0.0
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    seed: int | None = None
    describe: bool = True
    thinking: bool | None = None
    thinking_budget: int | None = None
    thinking_end: str = "</think>"

    def __post_init__(self) -> None:
        for name, low, high in (
            ("max_tokens", 1, _MAX_INT32),
            ("seed", 0, MAX_SEED),
            ("thinking_budget", 0, _MAX_INT32),
        ):
            if getattr(self, name) is not None:
                self._check_number(name, low, high, whole=True)
        self._check_number("top_k", 0, _MAX_INT32, whole=True)
        self._check_number("temperature", 0, math.inf)
        self._check_number("top_p", 0, 1)
        self._check_number("min_p", 0, 1)
        self._check_number("repeat_penalty", 0.01, math.inf)
        if self.on_limit not in ("raise", "close"):
            raise ValueError(f'on_limit must be "raise" or "close", not {self.on_limit!r}')
        if self.thinking is False and self.thinking_budget is not None:
            raise ValueError("thinking_budget has no meaning with thinking=False")
        if not isinstance(self.thinking_end, str) or not self.thinking_end.strip():
            raise ValueError(f"thinking_end must be a marker, not {self.thinking_end!r}")

    @property
    def thinks(self) -> bool:
        """Whether the model may think first. A thinking budget implies that it may."""
        return bool(self.thinking) or self.thinking_budget is not None

    def _check_number(self, name: str, low: float, high: float, *, whole: bool = False) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
            raise TypeError(
                f"{name} must be {'an integer' if whole else 'a number'}, not {value!r}"
            )
        if not low <= value <= high or value == math.inf:
            span = f"at least {low}" if value < low or high == math.inf else f"at most {high}"
            raise ValueError(f"{name} must be {span}, not {value!r}")


@dataclass(frozen=True)
class Request:
    """One generation. Each message's content is a string, and the shape is already described."""

    messages: list[Message]
    constraint: Constraint[Any]
    settings: Settings


def build_request(prompt: Prompt, output: Any, options: Options) -> Request:
    known = [option.name for option in fields(Settings)]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    settings = Settings(**options)
    messages = read_messages(prompt)
    constraint = _as_constraint(output)
    if settings.describe:
        add_instruction(messages, constraint._definition.describe())
    return Request(messages, constraint, settings)


def read_messages(prompt: Prompt) -> list[Message]:
    """A copy of the chat in which every content is a string."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise TypeError(f"a prompt is a string or a list of messages, not {type(prompt).__name__}")
    if not prompt:
        raise ValueError("the list of messages is empty")
    return [_read_message(message, f"messages[{i}]") for i, message in enumerate(prompt)]


def add_instruction(messages: list[Message], instruction: str) -> None:
    """Start the user's last turn with an instruction, as some templates refuse a system turn.

    Small models follow it better there than at the end, and prompts then share it in the cache.
    """
    if not instruction:
        return
    for message in reversed(messages):
        if message["role"] == "user":
            message["content"] = "\n\n".join(filter(None, [instruction, message["content"]]))
            return
    messages.append({"role": "user", "content": instruction})


def _read_message(message: Any, place: str) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise TypeError(f'{place} must be a dict with a "role" and a "content"')
    content = message.get("content")
    if content is None and message["role"] == "assistant":
        content = ""
    elif isinstance(content, list):
        if not all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
            raise ValueError(f"{place} has a content part that is not text")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise TypeError(f'{place} needs a string as its "content", not {content!r}')
    if not is_encodable(content):
        raise ValueError(f"{place} holds a lone surrogate, which is not valid Unicode")
    return {**message, "content": content}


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
