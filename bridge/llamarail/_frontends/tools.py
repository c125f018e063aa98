"""`tools`: a call to one of several tools, with arguments that fit the tool it names.

A tool is a function, a class or a definition. Each is compiled into a `CompiledTool`.
"""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pydantic import BaseModel

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError, OutputError
from llamarail._frontends.envelopes import (
    Json,
    Tool,
    ToolChoice,
    read_tool_choice,
    read_tools,
)
from llamarail._frontends.functions import Signature, call_with, name_of
from llamarail._frontends.lark import lark_grammar
from llamarail._frontends.schema import DEFAULTS, as_text, read_value, warn_of
from llamarail._frontends.tool_call import ToolCall
from llamarail._frontends.typed import current_typed, from_type
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work
from llamarail._grounding.tracing import inside
from llamarail._pydantic.v1 import is_v1_model
from llamarail._regex.compiler import compile_regex
from llamarail._regex.scanner import Dialect
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema, compile_schema, compile_shapes
from llamarail._schema.dialects import standardize
from llamarail._schema.languages import Language
from llamarail._schema.mistakes import refuse_field_map
from llamarail._schema.references import DEFINITIONS, Document, Place
from llamarail._schema.subschemas import subschemas
from llamarail._schema.writer import Writer

ToolSource = Callable[..., Any] | Mapping[str, Any] | BaseModel

CALL_FORM = '{"name": ..., "arguments": {...}}'
INSTRUCTION = f"Choose the tool that fits the request below, and answer with only JSON: {CALL_FORM}"
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


@dataclass(frozen=True, eq=False)
class CompiledTool:
    name: str
    description: str
    source: Tool
    schema: CompiledSchema
    # Turns the JSON text of the arguments into their value.
    convert: Callable[[str], Any]
    # The JSON Schema that the model is shown.
    parameters: Callable[[], Json]
    # Warnings about the schema.
    mistakes: tuple[str, ...] = ()

    @property
    def is_custom(self) -> bool:
        """Whether it takes one text, which the model writes as the argument "input"."""
        return isinstance(self.source, Mapping) and "format" in self.source

    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters()}

    def call(self, arguments: str, whole: str) -> ToolCall:
        """`whole` is the text that holds the arguments, for an error."""
        try:
            with inside("arguments"):
                value = self.convert(arguments)
        except OutputError as error:
            raise OutputError(f"in the arguments of tool {self.name!r}: {error}", whole) from error
        call = ToolCall(self.name, value, _json=arguments)
        if isinstance(self.source, Mapping):
            return call
        if not _is_model(self.source):
            return replace(call, _run=partial(call_with, self.source, value))
        if isinstance(value, BaseModel):
            fields = dict(value)
        else:
            fields = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
        return replace(call, arguments=fields, _run=partial(_same, value))


def from_tools(options: Any, *, strict: bool = True) -> Compiled[ToolCall]:
    with bounded_work():
        listed, choice = chosen_tools(options, None)
        if choice.mode == "none":
            raise ConstraintError('tool_choice is "none", so no tool may be called')
        if not listed:
            raise ConstraintError("the list of tools is empty")
        compiled = compile_tools(listed, strict)
    warn_of([mistake for tool in compiled for mistake in tool.mistakes])
    rebuild = partial(from_tools, listed, strict=strict)
    return replace(one_call(compiled), rebuild=rebuild)


def one_call(options: Sequence[CompiledTool]) -> Compiled[ToolCall]:
    """A call to any one of the tools. Each is compiled apart, so their `$ref`s cannot clash."""
    by_opening = {call_opening(tool.name): tool for tool in options}
    calls = (
        nodes.seq(nodes.text(opening), tool.schema.grammar, nodes.text("}"))
        for opening, tool in by_opening.items()
    )
    grammar = nodes.rule("call", nodes.alt(*calls))

    def convert(text: str) -> ToolCall:
        opening = next(filter(text.startswith, by_opening))
        return by_opening[opening].call(text[len(opening) : -1], text)

    def describe() -> str:
        return f"{describe_tools(options)}\n\n{INSTRUCTION}"

    rebuild = partial(one_call, options)
    return Compiled(grammar, convert, describe, rebuild, call_schema(options, grammar))


def call_schema(options: Sequence[CompiledTool], grammar: nodes.Expr) -> CompiledSchema:
    root = shapes.Schema(lambda: tuple(map(_call_shape, options)), "call")
    relaxed = tuple(
        f"{keyword} of {tool.name}" for tool in options for keyword in tool.schema.relaxed
    )
    return CompiledSchema(grammar, root, relaxed, "spaced", False)


def call_opening(name: str) -> str:
    """A call's text up to its arguments."""
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def chosen_tools(options: Any, tool_choice: Any) -> tuple[list[Tool], ToolChoice]:
    """The tools that may be called, and the choice that says so."""
    choice = read_tool_choice(tool_choice, options)
    if choice.mode == "none":
        return [], choice
    listed = read_tools(options)
    if choice.names is not None:
        known = list(map(tool_name, listed))
        if missing := [name for name in choice.names if name not in known]:
            raise ValueError(f"tool_choice names {missing[0]!r}, which is not among the tools")
        listed = [tool for tool in listed if tool_name(tool) in choice.names]
    if choice.mode == "required" and not listed:
        raise ValueError('tool_choice="required" needs at least one tool')
    return listed, choice


def describe_tools(options: Sequence[CompiledTool]) -> str:
    """One line of JSON for each tool, which is how most models saw tools in training."""
    lines = (json.dumps(tool.definition(), ensure_ascii=False) for tool in options)
    return "\n".join(["You have these tools:", *lines])


def _call_shape(tool: CompiledTool) -> shapes.Object:
    name = shapes.Schema(lambda: (shapes.String(values=(tool.name,)),), "name")
    properties = {"name": name, "arguments": tool.schema.root}
    return shapes.Object(properties, declared=tuple(properties), required=tuple(properties))


def compile_tools(sources: Iterable[Tool], strict: bool) -> list[CompiledTool]:
    by_name: dict[str, CompiledTool] = {}
    for index, source in enumerate(sources):
        tool = _compile_tool(source, index, strict)
        if by_name.setdefault(tool.name, tool) is not tool:
            raise ConstraintError(f"two tools are named {tool.name!r}")
    return list(by_name.values())


def tool_name(tool: Tool) -> Any:
    return name_of(tool) if callable(tool) else tool["name"]


def _compile_tool(source: Tool, index: int, strict: bool) -> CompiledTool:
    name = tool_name(source)
    if not isinstance(name, str) or name in ("", "<lambda>") or not nodes.is_encodable(name):
        raise ConstraintError(f"tool {index} needs a name")
    try:
        if callable(source):
            tool = _compile_callable(name, source, strict)
        elif "format" in source:
            tool = _compile_custom(name, source)
        else:
            tool = _compile_definition(name, source, strict)
    except ConstraintError as error:
        raise ConstraintError(f"in the arguments of tool {name!r}: {error}") from error
    if not all(isinstance(shape, shapes.Object) for shape in tool.schema.root.shapes):
        raise ConstraintError(f"the arguments of tool {name!r} must be a JSON object")
    return tool


def _compile_definition(name: str, source: Json, strict: bool) -> CompiledTool:
    document = json.loads(as_text(source["parameters"]))
    mistakes = standardize(document)
    refuse_field_map(document)
    document = {"type": "object", **document}
    if document["type"] == ["object", "null"]:  # A call's arguments are never null.
        document["type"] = "object"
    # An empty list of properties means a tool without arguments, not one that takes anything.
    if not source["parameters"] or document == {"type": "object", "properties": {}}:
        document = _NO_ARGUMENTS
    schema = compile_schema(document, strict=strict, **DEFAULTS)
    description = inspect.cleandoc(str(source["description"] or ""))
    convert = partial(read_value, document, schema)
    located = tuple(f"in tool {name!r}, {mistake}" for mistake in (*mistakes, *schema.unwritable))
    shown = cache(partial(_without_defaults, document, only_text=True))
    return CompiledTool(name, description, source, schema, convert, shown, located)


def _compile_custom(name: str, source: Json) -> CompiledTool:
    """Open models know only functions, so they are shown one with a single argument."""
    string, shown = shapes.ANY_STRING, {"type": "string"}
    if syntax := source["format"].get("syntax"):
        definition = source["format"]["definition"]
        string = shapes.String(matching=(Language("input", _input_grammar(syntax, definition)),))
        kind = "Lark grammar" if syntax == "lark" else "regular expression"
        shown["description"] = f"Text that matches this {kind}:\n{definition}"
    properties = {"input": shapes.Schema(lambda: (string,), "input")}
    arguments = shapes.Object(properties, declared=("input",), required=("input",))
    writer = Writer("spaced", extra_keys=False, strict=False)
    schema = compile_shapes(shapes.Schema(lambda: (arguments,), "arguments"), writer)
    parameters = {"type": "object", "properties": {"input": shown}, "required": ["input"]}
    description = inspect.cleandoc(str(source["description"] or ""))
    return CompiledTool(name, description, source, schema, json.loads, lambda: parameters)


def _input_grammar(syntax: str, definition: str) -> nodes.Expr:
    if syntax == "regex":
        return compile_regex(definition, Dialect.RUST)
    return lark_grammar(definition, only_text=True)


def _compile_callable(name: str, source: Callable[..., Any], strict: bool) -> CompiledTool:
    if isinstance(source, type) and is_v1_model(source):
        from_type(source)  # This refuses it, and says what to use instead.
    signature = None if _is_model(source) else Signature(source)
    arguments: Any = signature.arguments if signature else source
    typed = current_typed(arguments, strict=strict)
    assert typed.schema and typed.document
    document = typed.document

    @cache
    def parameters() -> Json:
        schema = _without_defaults(document())
        return signature.annotate(schema) if signature else schema

    # Unlike `inspect.getdoc`, this does not give a model the docstring of `BaseModel`.
    description = signature.description if signature else inspect.cleandoc(source.__doc__ or "")
    return CompiledTool(name, description, source, typed.schema, typed.convert, parameters)


def _without_defaults(schema: Json, *, only_text: bool = False) -> Json:
    """A copy of a JSON Schema for the prompt. A default may be a secret, such as a key.

    `only_text` keeps a number, a constant and a member of an enum.
    """
    copied = deepcopy(schema)
    document = Document(copied)
    starts, seen = [document.root], set[int]()
    while places := [it for it in subschemas(document, starts) if id(it.content) not in seen]:
        for place in places:
            seen.add(id(place.content))
            is_text = isinstance(place.content.get("default"), str | list | dict)
            if not only_text or (is_text and "enum" not in place.content):
                place.content.pop("default", None)
        starts = [inner for place in places for inner in _unenforced_schemas(document, place)]
    return copied


def _unenforced_schemas(document: Document, place: Place) -> Iterator[Place]:
    """`subschemas` passes these over unless a reference leads there, but a prompt shows them."""
    if "contentSchema" in place.content:
        yield document.child(place, "contentSchema")
    for keyword in DEFINITIONS:
        if isinstance(definitions := place.content.get(keyword), dict):
            yield from (document.child(place, keyword, name) for name in definitions)


def _is_model(source: object) -> bool:
    return isinstance(source, type) and (
        issubclass(source, BaseModel) or dataclasses.is_dataclass(source)
    )


def _same(value: Any) -> Any:
    """A named function, so that a call can be pickled."""
    return value
