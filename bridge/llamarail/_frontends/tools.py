"""`tools`: a call to one of several tools, with arguments that fit the tool it names."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from pydantic import BaseModel, TypeAdapter

from llamarail._constraint import Constraint, Definition
from llamarail._errors import ConstraintError, OutputError
from llamarail._frontends.envelopes.choices import choice_beside, read_tool_choice
from llamarail._frontends.envelopes.definitions import Json, Tool, read_tools
from llamarail._frontends.functions import Signature, name_of
from llamarail._frontends.schema import as_text, read_value, warn_of
from llamarail._frontends.typed import typed
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work
from llamarail._pydantic.descriptions import emitted_schema
from llamarail._pydantic.v1 import is_v1_model
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema, compile_schema
from llamarail._schema.dialects import standardize

ToolSource = Callable[..., Any] | Mapping[str, Any] | BaseModel

_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_INSTRUCTION = (
    "Choose the tool that fits the request below, and answer with only JSON: "
    '{"name": ..., "arguments": {...}}'
)


@dataclass(frozen=True)
class ToolCall:
    """The tool that the model chose, and its validated arguments."""

    name: str
    arguments: dict[str, Any]
    _run: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    def run(self) -> Any:
        """Call the function, or give the instance if the tool is a class."""
        if self._run is None:
            raise TypeError(f"{self.name} is only a definition, so there is nothing to run")
        return self._run()


@dataclass(frozen=True)
class _Tool:
    name: str
    description: str
    source: Tool
    schema: CompiledSchema
    # Turns the text of the arguments into their value.
    convert: Callable[[str], Any]
    # The JSON Schema that the model is shown.
    parameters: Callable[[], Json]
    mistakes: tuple[str, ...] = ()


def tools(
    options: Iterable[ToolSource] | Mapping[str, Any] | BaseModel, *, strict: bool = True
) -> Constraint[ToolCall]:
    """One call, written as `{"name": ..., "arguments": {...}}`.

    Each option is a function, a Pydantic model, a dataclass or the tool definition of any common
    API. The list may stand in that API's envelope. `strict` is as for `json_schema`.
    """
    by_name: dict[str, _Tool] = {}
    with bounded_work():
        listed, _ = chosen_tools(options, None)
        if not listed:
            raise ConstraintError("the list of tools is empty")
        for place, option in enumerate(listed):
            tool = _compile_tool(option, place, strict)
            if by_name.setdefault(tool.name, tool) is not tool:
                raise ConstraintError(f"two tools are named {tool.name!r}")
        schema = _call_schema(list(by_name.values()))
    warn_of([mistake for tool in by_name.values() for mistake in tool.mistakes])
    convert, describe = partial(_convert, by_name), partial(_describe, by_name)
    rebuild = partial(tools, listed, strict=strict)
    return Constraint(Definition(schema.grammar, convert, describe, rebuild, schema))


def call_opening(name: str) -> str:
    """A call's text up to its arguments."""
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def tool_name(tool: Tool) -> Any:
    return name_of(tool) if callable(tool) else tool["name"]


def chosen_tools(options: Any, tool_choice: Any) -> tuple[list[Tool], bool]:
    """The tools that may be called, and whether one must be."""
    mode, names = read_tool_choice(choice_beside(options) if tool_choice is None else tool_choice)
    if mode == "none":
        return [], False
    listed = read_tools(options)
    if names is not None:
        known = list(map(tool_name, listed))
        if missing := [name for name in names if name not in known]:
            raise ValueError(f"tool_choice names {missing[0]!r}, which is not among the tools")
        listed = [tool for tool in listed if tool_name(tool) in names]
    if mode == "required" and not listed:
        raise ValueError('tool_choice="required" needs at least one tool')
    return listed, mode == "required"


def _compile_tool(source: Tool, place: int, strict: bool) -> _Tool:
    name = tool_name(source)
    if not isinstance(name, str) or name in ("", "<lambda>") or not nodes.is_encodable(name):
        raise ConstraintError(f"tool {place} needs a name")
    try:
        if callable(source):
            tool = _compile_callable(name, source, strict)
        else:
            tool = _compile_definition(name, source, strict)
    except ConstraintError as error:
        raise ConstraintError(f"in the arguments of tool {name!r}: {error}") from error
    if not all(isinstance(shape, shapes.Object) for shape in tool.schema.root.shapes):
        raise ConstraintError(f"the arguments of tool {name!r} must be a JSON object")
    return tool


def _compile_definition(name: str, source: Json, strict: bool) -> _Tool:
    document = json.loads(as_text(source["parameters"]))
    mistakes = standardize(document)
    document = {"type": "object", **document}
    if document["type"] == ["object", "null"]:  # A call's arguments are never null.
        document["type"] = "object"
    # An empty list of properties means a tool without arguments, not one that takes anything.
    if not source["parameters"] or document == {"type": "object", "properties": {}}:
        document = _NO_ARGUMENTS
    schema = compile_schema(document, whitespace="spaced", extra_keys=False, strict=strict)
    description = inspect.cleandoc(str(source["description"] or ""))
    convert = partial(read_value, document, schema)
    placed = tuple(f"in tool {name!r}, {mistake}" for mistake in (*mistakes, *schema.unwritable))
    return _Tool(name, description, source, schema, convert, lambda: document, placed)


def _compile_callable(name: str, source: Callable[..., Any], strict: bool) -> _Tool:
    if isinstance(source, type) and is_v1_model(source):
        typed(source)  # This refuses it, and says what to use instead.
    signature = None if _is_model(source) else Signature(source)
    arguments: Any = signature.arguments if signature else source
    definition = typed(arguments, strict=strict)._definition
    assert definition.schema is not None

    @cache
    def parameters() -> Json:
        schema = emitted_schema(TypeAdapter(arguments).core_schema)
        return signature.annotate(schema) if signature else schema

    # Unlike `inspect.getdoc`, this does not give a model the docstring of `BaseModel`.
    description = signature.description if signature else inspect.cleandoc(source.__doc__ or "")
    return _Tool(name, description, source, definition.schema, definition.convert, parameters)


def _is_model(source: object) -> bool:
    return isinstance(source, type) and (
        issubclass(source, BaseModel) or dataclasses.is_dataclass(source)
    )


def _call_schema(options: list[_Tool]) -> CompiledSchema:
    """Each tool is compiled alone, so its references and its type's own rules stay as they are."""
    grammar = nodes.alt(
        *(
            nodes.seq(nodes.text(call_opening(tool.name)), tool.schema.grammar, nodes.text("}"))
            for tool in options
        )
    )
    root = shapes.Schema(lambda: tuple(map(_call_shape, options)), "call")
    relaxed = tuple(f"{gap} of {tool.name}" for tool in options for gap in tool.schema.relaxed)
    return CompiledSchema(nodes.rule("call", grammar), root, relaxed, "spaced", False)


def _call_shape(tool: _Tool) -> shapes.Object:
    name = shapes.Schema(lambda: (shapes.String(values=(tool.name,)),), "name")
    properties = {"name": name, "arguments": tool.schema.root}
    return shapes.Object(properties, declared=tuple(properties), required=tuple(properties))


def _convert(by_name: dict[str, _Tool], text: str) -> ToolCall:
    tool = next(tool for name, tool in by_name.items() if text.startswith(call_opening(name)))
    try:
        value = tool.convert(text[len(call_opening(tool.name)) : -1])
    except OutputError as error:
        raise OutputError(f"in the arguments of tool {tool.name!r}: {error}", text) from error
    if isinstance(tool.source, Mapping):
        return ToolCall(tool.name, value)
    if not _is_model(tool.source):
        return ToolCall(tool.name, value, partial(_call, tool.source, value))
    if isinstance(value, BaseModel):
        arguments = dict(value)
    else:
        arguments = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return ToolCall(tool.name, arguments, partial(_same, value))


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    keywords = dict(arguments)
    positional = [
        keywords.pop(key, parameter.default)
        for key, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    return function(*positional, **keywords)


def _same(value: Any) -> Any:
    """A named function, so that a call can be pickled."""
    return value


def _describe(by_name: dict[str, _Tool]) -> str:
    """One line of JSON for each tool, which is how most models saw tools in training."""
    lines = ["You have these tools:"]
    for tool in by_name.values():
        about = {"name": tool.name, "description": tool.description}
        lines.append(json.dumps({**about, "parameters": tool.parameters()}, ensure_ascii=False))
    return "\n".join([*lines, "", _INSTRUCTION])
