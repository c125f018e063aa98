"""The options of one generation, checked and with their defaults."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

# llama.cpp reads the next number as "pick a seed at random".
MAX_SEED = 2**32 - 2
_MAX_INT32 = 2**31 - 1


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
    thinking_end: str | None
    source: str | None
    examples: Iterable[tuple[Any, Any]]
    retries: int
    context: Any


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
    # None is the marker that the model's template shows.
    thinking_end: str | None = None
    # What quotes are taken from. None is the user's last message.
    source: str | None = None
    examples: Iterable[tuple[Any, Any]] = ()
    retries: int = 0
    context: Any = None

    def __post_init__(self) -> None:
        for name, low, high in (
            ("max_tokens", 1, _MAX_INT32),
            ("seed", -1, MAX_SEED),
            ("thinking_budget", 0, _MAX_INT32),
        ):
            if getattr(self, name) is not None:
                self._check_number(name, low, high, whole=True)
        if self.seed == -1:  # llama.cpp's spelling of "a random one".
            object.__setattr__(self, "seed", None)
        self._check_number("retries", 0, _MAX_INT32, whole=True)
        if not isinstance(self.source, str | None):
            raise TypeError(f"source must be a str, not {type(self.source).__name__}")
        self._check_number("top_k", 0, _MAX_INT32, whole=True)
        self._check_number("temperature", 0, math.inf)
        self._check_number("top_p", 0, 1)
        self._check_number("min_p", 0, 1)
        self._check_number("repeat_penalty", 0.01, math.inf)
        if self.on_limit not in ("raise", "close"):
            raise ValueError(f'on_limit must be "raise" or "close", not {self.on_limit!r}')
        if self.thinking is False and self.thinking_budget is not None:
            raise ValueError("thinking_budget has no meaning with thinking=False")
        end = self.thinking_end
        if end is not None and not (isinstance(end, str) and end.strip()):
            raise ValueError(f"thinking_end must be a marker, not {end!r}")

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
