"""The options of one generation, checked and with their defaults."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from llamarail._grammar.nodes import is_encodable
from llamarail._grounding.source import checked_locale
from llamarail._images import read_images

# llama.cpp reads the next number as "pick a seed at random".
MAX_SEED = 2**32 - 2
_MAX_INT32 = 2**31 - 1


class CommonOptions(TypedDict, total=False):
    """The options that mean the same for one prompt and for many. `Settings` has the defaults."""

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
    instruction: str | None
    locale: str | None
    examples: Iterable[tuple[Any, Any]]
    retries: int
    context: Any
    # A `Learned`.
    learned: Any


class Options(CommonOptions, total=False):
    source: str | None
    # A path or a file's bytes, or a list of them.
    images: Any


class FieldError(ValueError):
    """A field of an OpenAI request is wrong, or this back end cannot honour it."""

    def __init__(self, param: str, cause: str) -> None:
        super().__init__(f"{param}: {cause}")
        self.param = param


@dataclass(frozen=True)
class Tuning:
    """What the library's own callers can ask for, beyond the public options."""

    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    # A server takes time to give them, so it is asked only if someone can read them.
    logprobs: bool = True
    # How many rivals to list beside each token.
    top_logprobs: int = 0
    # Whether each token comes with a sample of its logits, for a learned task to read.
    features: bool = False
    # Those of the document that the prompt is a passage of, for dates and numbers in doubt.
    conventions: Sequence[str] = ()
    # The rest come only from the chat handler, so only `LlamaCpp` reads them.
    logits_processor: Sequence[Callable[..., Any]] = ()
    typical_p: float = 1.0
    mirostat_mode: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1

    def check_tokens(self, vocabulary_size: int) -> None:
        if (token := max(self.logit_bias, default=-1)) >= vocabulary_size:
            cause = f"there is no token {token} among this model's {vocabulary_size:,}"
            raise FieldError("logit_bias", cause)


UNTUNED = Tuning()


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
    # Shown before the prompt, and never quoted.
    instruction: str | None = None
    locale: str | None = None
    # What quotes are taken from. None is the user's last message, and tools' results since.
    source: str | None = None
    # They join the user's last message.
    images: Any = ()
    examples: Iterable[tuple[Any, Any]] = ()
    retries: int = 0
    context: Any = None
    learned: Any = None
    tuning: Tuning = UNTUNED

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
        for name in ("instruction", "source"):
            if not isinstance(text := getattr(self, name), str | None):
                raise TypeError(f"{name} must be a str, not {type(text).__name__}")
        if not is_encodable(self.instruction or ""):
            raise ValueError("instruction holds a lone surrogate, which is not valid Unicode")
        object.__setattr__(self, "locale", checked_locale(self.locale))
        object.__setattr__(self, "images", read_images(self.images))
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


def settings_of(options: Options, tuning: Tuning = UNTUNED) -> Settings:
    known = Options.__annotations__
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    return Settings(**options, tuning=tuning)
