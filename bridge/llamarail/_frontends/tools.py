"""`tools`: a call to one of several tools, with arguments that fit the tool it names."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from llamarail._constraint import Constraint, Definition
from llamarail._errors import ConstraintError, OutputError
from llamarail._frontends.schema import json_schema
from llamarail._frontends.typed import typed
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema

ToolSource = Callable[..., Any] | Mapping[str, Any]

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
    arguments: Constraint[Any]
    source: ToolSource

    @property
    def schema(self) -> CompiledSchema:
        schema = self.arguments._definition.schema
        assert schema is not None
        return schema


def tools(options: Iterable[ToolSource], *, strict: bool = True) -> Constraint[ToolCall]:
    """One call, written as `{"name": ..., "arguments": {...}}`.

    Each option is a function, a Pydantic model, a dataclass or an OpenAI tool definition. `strict`
    is as for `json_schema`.
    """
    if isinstance(options, str | Mapping) or not isinstance(options, Iterable):
        raise TypeError("tools takes a list of tools, even for one")
    listed = tuple(options)
    if not listed:
        raise ConstraintError("the list of tools is empty")
    by_name: dict[str, _Tool] = {}
    with bounded_work():
        for place, option in enumerate(listed):
            tool = _read_tool(option, place, strict)
            if by_name.setdefault(tool.name, tool) is not tool:
                raise ConstraintError(f"two tools are named {tool.name!r}")
        schema = _call_schema(list(by_name.values()))
    convert, describe = partial(_convert, by_name), partial(_describe, by_name)
    rebuild = partial(tools, listed, strict=strict)
    return Constraint(Definition(schema.grammar, convert, describe, rebuild, schema))


def call_opening(name: str) -> str:
    """A call's text up to its arguments."""
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def _read_tool(source: ToolSource, place: int, strict: bool) -> _Tool:
    if isinstance(source, Mapping):
        definition = source.get("function", source)
        if not isinstance(definition, Mapping):
            raise TypeError(f'tool {place} needs a dict as its "function"')
        name, description = definition.get("name"), definition.get("description")
    elif callable(source):
        named = source.func if isinstance(source, partial) else source
        # Unlike `inspect.getdoc`, this does not give a model the docstring of `BaseModel`.
        name, description = getattr(named, "__name__", type(named).__name__), named.__doc__
    else:
        raise TypeError(
            f"tool {place} must be a function, a Pydantic model or an OpenAI tool definition, "
            f"not {type(source).__name__}"
        )
    if not isinstance(name, str) or name in ("", "<lambda>") or not nodes.is_encodable(name):
        raise ConstraintError(f"tool {place} needs a name")
    try:
        if isinstance(source, Mapping):
            arguments = json_schema(_parameters(definition), strict=strict)
        else:
            arguments = typed(
                source if _is_model(source) else _signature(source, name), strict=strict
            )
    except ConstraintError as error:
        raise ConstraintError(f"in the arguments of tool {name!r}: {error}") from error
    tool = _Tool(name, inspect.cleandoc(str(description or "")), arguments, source)
    if not all(isinstance(shape, shapes.Object) for shape in tool.schema.root.shapes):
        raise ConstraintError(f"the arguments of tool {name!r} must be a JSON object")
    return tool


def _parameters(definition: Mapping[str, Any]) -> Mapping[str, Any]:
    schema = definition.get("parameters") or definition.get("input_schema") or _NO_ARGUMENTS
    if not isinstance(schema, Mapping):
        raise ConstraintError('"parameters" must be a JSON Schema object')
    # An empty list of properties means a tool without arguments, not one that takes anything.
    is_bare = schema.get("properties") == {} and schema.keys() <= {"type", "properties"}
    return _NO_ARGUMENTS if is_bare else {"type": "object", **schema}


def _is_model(source: object) -> bool:
    return isinstance(source, type) and (
        issubclass(source, BaseModel) or dataclasses.is_dataclass(source)
    )


def _signature(function: Callable[..., Any], name: str) -> Any:
    """A function's parameters as a TypedDict, whose keys, unlike a model's, may have any name."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except (NameError, ValueError) as error:
        raise ConstraintError(f"its signature cannot be read: {error}") from error
    # What a partial has bound is the caller's choice, and no longer the model's.
    bound = function.keywords if isinstance(function, partial) else {}
    keys: dict[str, Any] = {}
    for key, parameter in parameters.items():
        if key in bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if isinstance(parameter.default, FieldInfo):
            keys[key] = Annotated[hint, parameter.default]
        else:
            keys[key] = hint if parameter.default is parameter.empty else NotRequired[hint]
    arguments = TypedDict(name, keys)  # type: ignore[misc]
    arguments.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
    return arguments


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
        value = tool.arguments._definition.convert(text[len(call_opening(tool.name)) : -1])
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
        about = json.dumps({"name": tool.name, "description": tool.description}, ensure_ascii=False)
        # A JSON constraint's description is one line of instruction, and then the schema.
        schema = tool.arguments._definition.describe().split("\n", 1)[-1]
        lines.append(f'{about[:-1]}, "parameters": {schema}}}')
    return "\n".join([*lines, "", _INSTRUCTION])
