"""`Constraint`, and the functions that build one. The work is done in `_frontends`.

Those that need Pydantic load it when they are called, since that takes longer than most compiling.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends import composition
from llamarail._frontends.lark import from_lark
from llamarail._frontends.schema import from_json_schema
from llamarail._frontends.text import from_choice, from_gbnf, from_interegular, from_regex
from llamarail._grounding.source import checked_locale
from llamarail._packages import naming_missing_packages
from llamarail._schema.spelling import KeyOrder, Whitespace

if TYPE_CHECKING:
    from interegular.fsm import FSM
    from llama_cpp import Llama
    from llama_cpp import LogitsProcessor as Processor
    from pydantic import BaseModel

    from llamarail._backends.llama.callback import LogitsProcessor
    from llamarail._engine.matcher import Matcher
    from llamarail._engine.vocabulary import Vocabulary
    from llamarail._frontends.tool_call import ToolCall
    from llamarail._frontends.tools import ToolSource

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Constraint(Generic[T_co]):
    """The texts that a model may write, and the value that each stands for.

    Build one with `regex`, `choice`, `json_schema`, `typed`, `tools`, `gbnf`, `lark` or `from_fsm`,
    and compose them with `template`, `repeat` and `|`. It is immutable, picklable and safe to share
    between threads.
    """

    def __init__(self, compiled: Compiled[T_co]) -> None:
        self._compiled = compiled

    @overload
    def __or__(self, other: Constraint[T] | type[T]) -> Constraint[T_co | T]: ...
    @overload
    def __or__(self, other: object) -> Constraint[Any]: ...
    def __or__(self, other: object) -> Constraint[Any]:
        """The texts of both sides. The value is that of the first side which takes the text."""
        return Constraint(composition.either(self._compiled, _part(other, "a side of |")))

    def __ror__(self, other: object) -> Constraint[Any]:
        return Constraint(composition.either(_part(other, "a side of |"), self._compiled))

    @property
    def relaxed(self) -> tuple[str, ...]:
        """The keywords that `strict=False` left to be checked on the finished value."""
        return self._compiled.relaxed

    def matches(self, text: str) -> bool:
        """Whether the masks would let a model write exactly this text."""
        return self._compiled.matches(text)

    def parse(self, text: str) -> T_co:
        """The value that a text stands for. Raises `OutputError` if the text is refused.

        Unlike `matches`, it takes a repeated key or item where that is valid, as in a set.
        """
        return self._compiled.parse(text)

    def to_gbnf(self) -> str:
        """A GBNF grammar for llama.cpp's own sampler, with keys in the declared order."""
        return self._compiled.gbnf

    def to_ollama_format(self) -> dict[str, Any]:
        """A schema for Ollama's `format` field. It warns of whatever Ollama will not enforce."""
        return copy.deepcopy(self._compiled.ollama_format().schema)

    def logits_processor(
        self,
        llm: Llama,
        *,
        before: Iterable[Processor] = (),
        on_limit: Literal["raise", "close"] = "raise",
        max_tokens: int | None = None,
    ) -> LogitsProcessor:
        """The `logits_processor` argument for `create_completion` or `create_chat_completion`.

        `before` holds other processors, which run ahead of the mask. With `on_limit="close"` the
        masks steer to a valid ending within `max_tokens`.
        """
        with naming_missing_packages():
            from llamarail._backends.llama.callback import LogitsProcessor

        return LogitsProcessor(
            self.matcher, llm, before=before, on_limit=on_limit, max_tokens=max_tokens
        )

    def matcher(self, vocab: Vocabulary) -> Matcher:
        """A cursor for one generation, at the start of the text."""
        return self._compiled.matcher(vocab)

    def precompute(self, vocab: Vocabulary) -> None:
        """Build every mask now. Raises `ConstraintError` if they do not fit the cache."""
        self._compiled.index(vocab).precompute()


def as_compiled(output: Any) -> Compiled[Any]:
    """Takes a type wherever a constraint is expected."""
    if isinstance(output, Constraint):
        return output._compiled
    if isinstance(output, Compiled):
        return output
    if isinstance(output, (str, Mapping, list)):
        raise TypeError(
            f"expected a constraint or a type, not a {type(output).__name__}: "
            "wrap it in regex(), json_schema(), choice() or tools()"
        )
    with naming_missing_packages():
        from llamarail._frontends.typed import current_typed

    return current_typed(output)


def regex(pattern: str | re.Pattern[str], flags: int = 0) -> Constraint[str]:
    r"""The texts for which `re.fullmatch(pattern, text, flags)` holds.

    One narrowing applies: a positive `\d` writes ASCII digits only.
    """
    return Constraint(from_regex(pattern, flags))


def choice(options: Iterable[str]) -> Constraint[str]:
    """Exactly one of the given texts."""
    return Constraint(from_choice(options))


def from_fsm(fsm: FSM) -> Constraint[str]:
    """The texts that an interegular FSM accepts."""
    return Constraint(from_interegular(fsm))


def gbnf(text: str) -> Constraint[str]:
    """The texts that a GBNF grammar's `root` rule matches.

    The grammar may be ambiguous or left-recursive. Token rules, such as `<[id]>` and `!<name>`, are
    bound when the vocabulary is known.
    """
    return Constraint(from_gbnf(text))


def lark(text: str) -> Constraint[str]:
    """The texts that Lark's default parser takes for a grammar's `start` rule.

    Ignored text is bounded. `%json {...}` and tokens such as `<|end|>` are as in llguidance.
    """
    return Constraint(from_lark(text))


def json_schema(
    schema: Mapping[str, Any] | bool | str | BaseModel,
    *,
    whitespace: Whitespace = "spaced",
    extra_keys: bool = False,
    strict: bool = True,
    source: str | None = None,
    key_order: KeyOrder = "declared",
    locale: str | None = None,
) -> Constraint[Any]:
    """The JSON texts that satisfy a schema, given as a dict or as JSON text.

    The schema may stand inside the response format or the tool definition of any common API.
    `extra_keys` lets objects have keys that they do not declare. With `strict=False`, a keyword
    that cannot be enforced is checked on the finished value instead of being refused.
    `key_order="any"` lets keys come in any order, except in the exports.
    `source` is the text that values with `"x-quote": true` come from, and `locale` says how a
    source spells its dates and numbers, as "en_GB" does.
    """
    compiled = from_json_schema(
        schema, whitespace=whitespace, extra_keys=extra_keys, strict=strict, key_order=key_order
    )
    return Constraint(compiled.in_locale(checked_locale(locale)).with_source(source))


@overload
def typed(
    annotation: type[T],
    *,
    whitespace: Whitespace = ...,
    extra_keys: bool = ...,
    strict: bool = ...,
    source: str | None = ...,
    key_order: KeyOrder = ...,
    locale: str | None = ...,
) -> Constraint[T]: ...
@overload
def typed(
    annotation: Any,
    *,
    whitespace: Whitespace = ...,
    extra_keys: bool = ...,
    strict: bool = ...,
    source: str | None = ...,
    key_order: KeyOrder = ...,
    locale: str | None = ...,
) -> Constraint[Any]: ...
def typed(
    annotation: Any,
    *,
    whitespace: Whitespace = "spaced",
    extra_keys: bool = False,
    strict: bool = True,
    source: str | None = None,
    key_order: KeyOrder = "declared",
    locale: str | None = None,
) -> Constraint[Any]:
    """The JSON texts that Pydantic accepts for a type. `parse` returns a value of that type.

    Keywords that the type adds to its JSON Schema, as with `json_schema_extra`, are enforced too.

    `extra_keys` lets a model that ignores unknown keys have some. With `strict=False`, what cannot
    be enforced is checked on the finished value instead of being refused, as custom validators are.
    `key_order="any"` lets keys come in any order, except in the exports.
    `source` is the text that each `Quote` and `Quoted` comes from, and `locale` says how a source
    spells its dates and numbers, as "en_GB" does.
    """
    with naming_missing_packages():
        from llamarail._frontends.typed import from_type

    compiled = from_type(
        annotation, whitespace=whitespace, extra_keys=extra_keys, strict=strict, key_order=key_order
    )
    return Constraint(compiled.in_locale(checked_locale(locale)).with_source(source))


def tools(
    options: Iterable[ToolSource] | Mapping[str, Any] | BaseModel, *, strict: bool = True
) -> Constraint[ToolCall]:
    """One call, written as `{"name": ..., "arguments": {...}}`.

    Each option is a function, a Pydantic model, a dataclass or the tool definition of any common
    API. The list may stand in that API's envelope. `strict` is as for `json_schema`.
    """
    with naming_missing_packages():
        from llamarail._frontends.tools import from_tools

    return Constraint(from_tools(options, strict=strict))


def template(text: str, /, **parts: object) -> Constraint[dict[str, Any]]:
    """A text in which each `{name}` is written by a constraint or a type. The value is a dict.

    All else is literal, with `{{` and `}}` for braces. A part that literal text follows ends at the
    first place where it can. One that another part follows takes as much as it can.
    """
    compiled = {name: _part(part, f"the part {name!r}") for name, part in parts.items()}
    return Constraint(composition.template(text, compiled))


@overload
def repeat(
    item: Constraint[T] | type[T], *, separator: str = ..., min: int = ..., max: int | None = ...
) -> Constraint[list[T]]: ...
@overload
def repeat(
    item: object, *, separator: str = ..., min: int = ..., max: int | None = ...
) -> Constraint[list[Any]]: ...
def repeat(
    item: object, *, separator: str = "", min: int = 0, max: int | None = None
) -> Constraint[list[Any]]:
    """From `min` to `max` matches of a constraint or a type. The value is a list.

    An item ends at the first separator where it can. With none, it takes as much as it can.
    """
    return Constraint(composition.repeat(_part(item, "the item"), separator, min, max))


def _part(given: object, place: str) -> Compiled[Any]:
    try:
        return as_compiled(given)
    except (TypeError, ConstraintError) as error:
        raise type(error)(f"{place}: {error}") from error
