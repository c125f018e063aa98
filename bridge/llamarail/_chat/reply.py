"""What a chat request lets the model write, and how that text splits into a reply."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llamarail._constraint import Constraint, Definition
from llamarail._errors import ConstraintError
from llamarail._frontends.envelopes.fields import as_data
from llamarail._frontends.envelopes.formats import TEXT, find_schema, is_type
from llamarail._frontends.schema import as_text, json_schema
from llamarail._frontends.text import regex
from llamarail._frontends.tools import call_opening, chosen_tools, tool_name, tools
from llamarail._frontends.typed import typed
from llamarail._grammar.nodes import alt
from llamarail._schema.mistakes import has_keyword
from llamarail._schema.type_names import json_types

# Where the model may either talk or call a tool, talk must not start as a call does: in our
# spelling, or in the tagged one that the model may have been trained on.
_TALK = r"(?s)[^{<\s].*"


@dataclass(frozen=True)
class ReplyFormat:
    """A reply is a call to one of `tool_names`, or else content, which `content` may constrain."""

    # Everything that the model may write, or None if it is free.
    whole: Constraint[Any] | None
    calls: Constraint[Any] | None
    content: Constraint[Any] | None
    tool_names: tuple[str, ...]

    def split(self, text: str, finish_reason: str | None = None) -> tuple[str | None, str]:
        """The tool's name and its arguments so far, or None and the content so far."""
        for name in self.tool_names:
            if text.startswith(opening := call_opening(name)):
                # Unless the text was cut, its last character may be the brace that ends the call.
                return name, text[len(opening) : None if finish_reason == "length" else -1]
        return None, text

    def is_undecided(self, text: str) -> bool:
        """Whether a text may yet turn out to be a call."""
        return any(call_opening(name).startswith(text) for name in self.tool_names)

    def judge_of(self, tool_name: str | None) -> Constraint[Any] | None:
        return self.content if tool_name is None else self.calls


def reply_format(response_format: Any, definitions: Any, tool_choice: Any) -> ReplyFormat:
    """Each argument may be in the envelope of any common API."""
    chosen, must_call = chosen_tools(definitions or [], tool_choice)
    options = tuple(tool if callable(tool) else as_text(tool) for tool in chosen)
    shape = _content_shape(response_format)
    try:
        hash((shape, options))
    except TypeError:  # A callable object or an annotation can be unhashable.
        return _reply_format.__wrapped__(shape, options, must_call)
    return _reply_format(shape, options, must_call)


@lru_cache(maxsize=32)
def _reply_format(shape: Any, options: tuple[Any, ...], must_call: bool) -> ReplyFormat:
    """Schemas and definitions come as JSON text, which can be a key of the cache."""
    # A client cannot pass strict=False, and a relaxed keyword is still checked at the end.
    compile_shape = json_schema if isinstance(shape, str) else typed
    content = None if shape is None else compile_shape(shape, strict=False)
    if not options:
        return ReplyFormat(content, None, content, ())
    chosen = [json.loads(option) if isinstance(option, str) else option for option in options]
    calls = tools(chosen, strict=False)
    whole = calls if must_call else _call_or(calls, content)
    return ReplyFormat(whole, calls, content, tuple(map(tool_name, chosen)))


def _content_shape(response_format: Any) -> Any:
    """A type, a schema as JSON text, or None for free text."""
    if response_format is None or is_type(response_format):
        return response_format
    # Ollama's `format` is "json" or a bare schema.
    envelope = {"type": "json_object"} if response_format == "json" else as_data(response_format)
    try:
        schema = find_schema(envelope)
    except ConstraintError as error:
        raise ValueError(str(error)) from None
    if schema is TEXT:
        return None
    if schema is not None:
        return schema if is_type(schema) else as_text(schema)
    is_schema = isinstance(envelope, Mapping) and has_keyword(envelope)
    if not is_schema or json_types(envelope.get("type", "any")) is None:
        raise ValueError(
            'response_format must be a class, a schema, or a dict whose "type" is "text", '
            f'"json_object" or "json_schema", not {response_format!r:.80}'
        )
    return as_text(envelope)


def _call_or(calls: Constraint[Any], content: Constraint[Any] | None) -> Constraint[str]:
    other = "answer in plain text." if content is None else content._definition.describe()
    description = f"{calls._definition.describe()}\n\nIf no tool is needed: {other}"
    grammar = alt(calls._definition.grammar, (content or regex(_TALK))._definition.grammar)
    return Constraint(
        Definition(grammar, str, lambda: description, lambda: _call_or(calls, content))
    )
