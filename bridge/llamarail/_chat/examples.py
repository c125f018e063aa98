"""Worked examples, as earlier turns whose answers are spelled as the masks would write them."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from llamarail._chat.messages import Message, quotable_text, read_messages
from llamarail._chat.reply import FREE_TEXT, ReplyFormat
from llamarail._compiled import Compiled
from llamarail._errors import LlamarailError, OutputError
from llamarail._frontends.composition import with_current_source
from llamarail._frontends.tool_call import ToolCall
from llamarail._frontends.tools import one_call
from llamarail._grounding.source import Source
from llamarail._grounding.tracing import from_source
from llamarail._schema.algebra import value_at
from llamarail._schema.shapes import Array, Object, Schema


def example_turns(examples: Any, constraint: Compiled[Any]) -> list[list[Message]]:
    """For each example, its chat and then its answer."""
    return _turns(examples, lambda it: {"content": _answer(it, constraint)}, constraint.locale)


def read_answer(value: Any, constraint: Compiled[Any], source: str) -> tuple[str, Any]:
    """The text that stands for a value, and what the constraint makes of that text."""
    bound = constraint.bind(source)
    text = from_source(Source(source, constraint.locale), _answer, value, constraint)
    return text, bound.parse(text)


def as_data(value: Any, *, by_alias: bool = True) -> Any:
    """A value as the JSON data that a model would write for it."""
    if isinstance(value, ToolCall):
        value = {"name": value.name, "arguments": value.arguments}
    data = to_jsonable_python(value, by_alias=by_alias, round_trip=True, fallback=_from_numpy)
    return _as_input(value, data) if by_alias else data


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise PydanticSerializationError(f"a {type(value).__name__} is not JSON data")
    return value.tolist()


def _as_input(value: Any, data: Any) -> Any:
    """Undo what Pydantic does for output alone: it hides secrets, and drops and renames fields."""
    if hasattr(value, "get_secret_value"):
        return as_data(value.get_secret_value())
    if isinstance(value, list | tuple) and isinstance(data, list) and len(value) == len(data):
        return list(map(_as_input, value, data))
    if isinstance(value, dict) and isinstance(data, dict) and len(value) == len(data):
        return dict(zip(data, map(_as_input, value.values(), data.values()), strict=True))
    has_fields = isinstance(value, BaseModel) and not isinstance(value, RootModel)
    if not has_fields or not isinstance(data, dict):
        return data
    members = {}
    for name, field in type(value).model_fields.items():
        member, shown = getattr(value, name, None), field.serialization_alias or name
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        if shown in data:
            members[key] = _as_input(member, data.pop(shown))
        elif field.exclude:
            members[key] = as_data(member)
        if name not in value.model_fields_set and _is_made_up(member, field):
            members.pop(key, None)
    return members | data


def _is_made_up(default: Any, field: FieldInfo) -> bool:
    """Whether a field's default differs each time, as a new id does."""
    with suppress(TypeError, ValueError):  # The factory needs the other fields.
        return bool(
            field.default_factory and field.get_default(call_default_factory=True) != default
        )
    return False


def chat_example_turns(
    examples: Any, reply: ReplyFormat, locale: str | None
) -> list[list[Message]]:
    """A value is an answer, a `ToolCall` or a list of calls."""

    def said(value: Any) -> Message:
        calls = value if isinstance(value, list | tuple) else [value]
        if not calls or not all(isinstance(call, ToolCall) for call in calls):
            return {"content": _answer(value, reply.output or FREE_TEXT)}
        if unknown := [call.name for call in calls if call.name not in reply.tools]:
            raise ValueError(f"{unknown[0]!r} is not among the tools")
        texts = (_answer(call, one_call([reply.tools[call.name]])) for call in calls)
        return {"tool_calls": list(map(json.loads, texts))}

    return _turns(examples, said, locale or reply.whole.locale)


def _turns(
    examples: Any, said: Callable[[Any], Message], locale: str | None
) -> list[list[Message]]:
    turns = []
    for number, example in enumerate(examples):
        if not isinstance(example, list | tuple) or len(example) != 2:
            raise TypeError(f"examples[{number}] must be a pair of a prompt and a value")
        try:
            chat = read_messages(example[0])
            answer = from_source(Source(quotable_text(chat), locale), said, example[1])
        except (TypeError, ValueError, LlamarailError) as error:
            raise ValueError(f"examples[{number}] cannot be used: {error}") from error
        turns.append([*chat, *read_messages([{"role": "assistant", **answer}])])
    return turns


def _answer(value: Any, constraint: Compiled[Any]) -> str:
    """The first spelling that the constraint takes. If none, raises the last one's error."""
    if (bound := with_current_source(constraint)) is None:
        raise OutputError("no span of its prompt fits a required quote")
    constraint, schema = bound, bound.schema
    if composition := constraint.composition:
        constraint.parse(text := composition.spell(value, _answer))
        return text
    if schema is None:
        return str(constraint.parse(value))
    separators = (",", ":") if schema.whitespace == "compact" else (", ", ": ")
    fault = OutputError(f"{value!r:.80} is not JSON data")
    for data in _spellings(value, constraint):
        text = json.dumps(_ordered(data, schema.root), ensure_ascii=False, separators=separators)
        try:
            constraint.parse(text)
        except OutputError as error:
            fault = error
        else:
            return text
    raise fault


def _spellings(value: Any, constraint: Compiled[Any]) -> Iterator[Any]:
    """JSON data for a value: first as the instance that it validates to, which has every key."""
    values = [value]
    with suppress(ValueError, OutputError):
        if constraint.document:
            values.insert(0, constraint.convert(json.dumps(as_data(value))))
    for each in values:
        for by_alias in (True, False):
            with suppress(PydanticSerializationError):
                yield as_data(each, by_alias=by_alias)


def _ordered(data: Any, schema: Schema) -> Any:
    """The same data, with each object's keys in the order that the schema declares."""
    if isinstance(data, list):
        array = next((it for it in schema.shapes if isinstance(it, Array)), Array())
        return [_ordered(it, array.item(n)) for n, it in enumerate(data)]
    objects = [it for it in schema.shapes if isinstance(it, Object)]
    if not isinstance(data, dict) or not objects:
        return data
    shape = min(objects, key=lambda it: len(data.keys() ^ it.names.keys()))
    keys = dict.fromkeys([*shape.names, *data])
    return {key: _ordered(data[key], value_at(shape, key)) for key in keys if key in data}
