"""Reads the envelopes in which each API sends tools, the choice of a tool, and schemas.

Those are OpenAI's chat and Responses APIs, Anthropic, MCP, Gemini, Bedrock and Ollama. An envelope
is a dict or a client's object, with its keys in camel case or in snake case.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_origin

from llamarail._errors import ConstraintError
from llamarail._schema.mistakes import has_keyword
from llamarail._schema.type_names import has_type


class _Fields:
    """The keys of an envelope that are set. Anything that is no envelope has none."""

    def __init__(self, envelope: Any) -> None:
        data = as_data(envelope)
        items = data.items() if isinstance(data, Mapping) else ()
        self.given = {str(key): as_data(value) for key, value in items if value is not None}
        self._folded = {_fold(key): value for key, value in self.given.items()}

    def each(self, *names: str) -> Iterator[Any]:
        return (self._folded[key] for key in map(_fold, names) if key in self._folded)

    def get(self, *names: str) -> Any:
        """The value of the first name that is set, or None."""
        return next(self.each(*names), None)

    def inside(self, *names: str) -> "_Fields":
        """The envelope under one of the names, or else this one."""
        inner = (_Fields(value) for value in self.each(*names) if isinstance(value, Mapping))
        return next(inner, self)


def as_data(value: Any) -> Any:
    """A client's Pydantic object as the dict that it would send. Anything else is left alone."""
    if hasattr(value, "model_dump") and not callable(value):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return value


def _is_json_object(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, str) and value.lstrip().startswith("{"))


def _decoded(value: Any) -> Any:
    """Bedrock and some MCP clients send a schema as JSON text."""
    if not isinstance(value, str) or not _is_json_object(value):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise ConstraintError(f"the schema {value!r:.40} is not valid JSON: {error}") from None


def _fold(key: str) -> str:
    return key.replace("_", "").lower()


# Tools

Json = dict[str, Any]
# A function, a class, or a dict of "name", "description" and "parameters". OpenAI's custom tools
# take one text, and have a "format" in place of the parameters.
Tool = Callable[..., Any] | Json

_TOOL_WRAPPERS = ("function", "tool_spec", "custom", "system_tool")
_TOOL_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema", "schema")
_LISTS = ("tools", "function_declarations", "functions")
_LIST_WRAPPERS = ("tool_config", "result", "config")
# Keys that no API has, but that plainly hold arguments.
_MISPLACED = ("properties", "arguments", "args", "params", "input", "inputs")
# A key that starts with one of these holds the schema of the result, not of the arguments.
_RESULT_PREFIXES = ("output", "response", "return", "result")


def read_tools(options: Any) -> list[Tool]:
    """Every tool in a list, or in an envelope that holds a list."""
    options = as_data(options)
    listed = _listed_tools(_Fields(options)) if isinstance(options, Mapping) else options
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise TypeError("tools takes a list of tools, even for one")
    tools: list[Tool] = []
    for index, option in enumerate(map(as_data, listed)):
        fields = _Fields(option)
        if not isinstance(option, Mapping):
            if not callable(option):
                raise TypeError(
                    f"tool {index} must be a function, a Pydantic model or a tool definition, "
                    f"not {type(option).__name__}"
                )
            tools.append(option)
        elif not _is_tool(fields) and _listed_tools(fields) is not None:
            tools += read_tools(option)
        elif fields.get("cache_point") is None:  # Bedrock marks a cached prefix among its tools.
            tools.append(_read_definition(fields, index))
    return tools


def _listed_tools(fields: _Fields) -> Any:
    """The list of tools in an envelope, or None."""
    if (declarations := fields.get("function_declarations")) is not None:
        # Beside them, each key of Gemini's `Tool` turns on a tool that Google runs.
        for key, value in fields.given.items():
            if value is not declarations:
                raise _has_no_schema(key)
    for holder in (fields, *map(_Fields, fields.each(*_LIST_WRAPPERS))):
        if isinstance(listed := holder.get(*_LISTS), list | tuple):
            return listed
    return None


def _is_tool(outer: _Fields) -> bool:
    kind, fields = outer.get("type"), outer.inside(*_TOOL_WRAPPERS)
    is_named = isinstance(fields.get("name"), str)
    if kind or fields is not outer:
        return kind in ("function", "custom") or is_named
    return any(map(_is_json_object, fields.each(*_TOOL_SCHEMAS)))


def _read_definition(outer: _Fields, index: int) -> Json:
    if not isinstance(outer.get("function") or {}, Mapping):
        raise TypeError(f'tool {index} needs a dict as its "function"')
    fields = outer.inside(*_TOOL_WRAPPERS)
    name = fields.get("name")
    schemas = [*fields.each(*_TOOL_SCHEMAS), *outer.each(*_TOOL_SCHEMAS)]
    description = fields.get("description") or outer.get("description") or fields.get("title")
    if not schemas and outer.get("type") == "custom":
        about = {"type": "custom", "name": name, "description": description}
        return about | {"format": _text_format(_Fields(fields.get("format")), name)}
    if not schemas:
        _check_takes_nothing(outer, fields)
    try:
        schema = _parameters(schemas, [*fields.each("required"), *outer.each("required")])
    except ConstraintError as error:
        raise ConstraintError(f"in the arguments of tool {name!r}: {error}") from None
    return {"name": name, "description": description, "parameters": schema}


def _text_format(fields: _Fields, name: str) -> Json:
    if fields.get("type") in (None, "text") and not fields.get("grammar", "definition"):
        return {"type": "text"}
    syntax, definition = map(fields.inside("grammar").get, ("syntax", "definition"))
    if syntax not in ("lark", "regex") or not isinstance(definition, str):
        raise ConstraintError(
            f'the format of tool {name!r} needs "lark" or "regex" as its "syntax", and a string as '
            'its "definition"'
        )
    return {"type": "grammar", "syntax": syntax, "definition": definition}


def _parameters(schemas: list[Any], required_lists: list[Any]) -> Mapping[str, Any]:
    """The schema, with any `required` that was written beside it instead of in it."""
    schema = _decoded(next(filter(None, schemas), {}))
    if isinstance(schema, Mapping) and schema.keys() == {"json"}:  # Bedrock's wrapper.
        schema = _decoded(schema["json"])
    if not isinstance(schema, Mapping):
        raise ConstraintError('"parameters" must be a JSON Schema object')
    own = schema.get("required") or []
    names = [
        name
        for required in required_lists
        if isinstance(required, list | tuple)
        for name in required
    ]
    if not names or not isinstance(own, list | tuple):
        return schema
    return {**schema, "required": list(dict.fromkeys(map(str, [*own, *names])))}


def _check_takes_nothing(outer: _Fields, fields: _Fields) -> None:
    """Refuse a definition with no schema, unless it really is a function without arguments."""
    name, kind = fields.get("name"), outer.get("type")
    if kind not in (None, "function", "object") or outer.get("system_tool"):
        raise _has_no_schema(name or kind)
    for key, value in fields.given.items():
        is_nested = isinstance(value, Mapping)
        if name is None and kind is None and is_nested:  # As in Gemini's {"googleSearch": {}}.
            raise _has_no_schema(key)
        is_schema = is_nested and "properties" in value and not key.startswith(_RESULT_PREFIXES)
        if name and value and (is_schema or key in _MISPLACED):
            raise ConstraintError(
                f'tool {name!r} has its arguments under {key!r}; put their schema in "parameters"'
            )


def _has_no_schema(name: str) -> ConstraintError:
    return ConstraintError(
        f"the tool {name!r} is built in, so it has no schema to enforce; "
        "remove it, or define it as a function"
    )


# The choice of a tool


_Mode = Literal["none", "auto", "required"]

_MODES: dict[str, _Mode] = {
    "none": "none",
    "auto": "auto",
    "validated": "auto",
    "mode_unspecified": "auto",
    "required": "required",
    "any": "required",
}


class ToolChoice(NamedTuple):
    mode: _Mode
    # The only tools that may be called, or None for all.
    names: tuple[str, ...] | None = None
    # A choice of one function by name asks for exactly one call.
    is_one_call: bool = False


def read_tool_choice(choice: Any, options: Any) -> ToolChoice:
    """With no choice, the tools' envelope may hold one. What no API sends is a `ValueError`."""
    if choice is None:
        config = _Fields(options).inside("config").inside("tool_config")
        choice = config.get("tool_choice", "function_calling_config")
    if choice is None:
        return ToolChoice("auto")
    fields = _Fields(choice).inside("tool_config")
    fields = fields.inside("tool_choice", "function_calling_config", "allowed_tools")
    if name := _name_in(fields):
        return ToolChoice("required", (name,), is_one_call=True)
    allowed = fields.get("allowed_function_names") or fields.get("tools")
    word = choice if isinstance(choice, str) else fields.get("mode", "type")
    if word is None:  # Bedrock's mode is the only key, as in {"any": {}}.
        word = "auto" if allowed else next(iter(fields.given), None)
    mode = _MODES.get(word.lower()) if isinstance(word, str) else None
    if mode is None or not isinstance(allowed, list | tuple | None):
        raise ValueError(
            f'tool_choice must be "none", "auto", "required" or a function, not {choice!r:.80}'
        )
    if allowed is None:
        return ToolChoice(mode)
    names = (_name_in(_Fields(tool)) or str(tool) for tool in allowed)
    return ToolChoice(mode, tuple(names))


def _name_in(fields: _Fields) -> str | None:
    name = fields.inside("function", "tool", "custom").get("name")
    return name if isinstance(name, str) else None


# Response formats


# What `find_schema` gives for a format that asks for free text.
TEXT: Any = object()

# Keys that hold another envelope. Some APIs put the bare schema under the first three.
_BARE_WRAPPERS = ("response_format", "json_schema", "output_format")
_FORMAT_WRAPPERS = (
    *_BARE_WRAPPERS,
    *("format", "text", "output_config", "text_format", "structure", "generation_config", "config"),
)
_FORMAT_SCHEMAS = ("schema", "response_json_schema", "response_schema")


def find_schema(envelope: Any) -> Any:
    """The schema that an envelope holds, or `TEXT`, or None if this is no envelope.

    An envelope has few keywords or none, so as a schema itself it would usually allow any JSON.
    """
    if not isinstance(envelope := as_data(envelope), Mapping) or _is_schema(envelope):
        return None
    fields = _Fields(envelope)
    if (schema := _format_schema(fields)) is not None:
        return schema
    if _is_field_map(fields) or not (_is_tool(fields) or _listed_tools(fields)):
        return None
    try:
        tools = read_tools([envelope])
    except TypeError:  # It only shares a key with an envelope, as {"tools": ["saw"]} does.
        return None
    if len(tools) != 1 or callable(tools[0]):
        raise ConstraintError(
            f"this is a list of {len(tools)} tools, not a schema; pass one of them, or use `tools`"
        )
    schema = tools[0]["parameters"] or {"type": "object", "properties": {}}
    return _described(schema, tools[0]["description"])


def is_type(value: Any) -> bool:
    """Clients take a class, or an annotation such as `list[Recipe]`, in place of a schema."""
    return isinstance(value, type) or get_origin(value) is not None


def _is_schema(document: Mapping[str, Any]) -> bool:
    if document.get("type") is not None:
        return has_type(document)
    if isinstance(document.get("name"), str):  # A tool may have a stray `required`.
        document = {key: value for key, value in document.items() if key != "required"}
    return "$schema" in document or has_keyword(document)


def _is_field_map(fields: _Fields) -> bool:
    """Whether this maps field names to schemas, so that a key such as "schema" is a field."""
    is_named = isinstance(fields.get("name", "type"), str)
    return not is_named and sum(map(has_type, fields.given.values())) > 1


def _format_schema(fields: _Fields) -> Any:
    kind = fields.get("type")
    if kind not in (None, "json_schema", "json_object"):
        return TEXT if kind == "text" else None
    for inner in fields.each(*_FORMAT_WRAPPERS):
        if isinstance(inner, Mapping) and (schema := _wrapped_schema(inner, fields)) is not None:
            return schema
    media_type = fields.get("response_mime_type")
    if media_type not in (None, "application/json", "text/plain"):
        raise ConstraintError(f"the response's MIME type {media_type!r} is not supported")
    schema = _decoded(fields.get(*_FORMAT_SCHEMAS))
    is_given = isinstance(schema, Mapping | bool) or is_type(schema)
    if is_given and not _is_field_map(fields):
        return _described(schema, fields.get("description"))
    if kind == "json_schema" or (kind and schema is not None):
        raise ConstraintError('the response_format has no schema: put it under "schema"')
    if kind == "json_object":
        return {"type": "object"}
    return {"application/json": {}, "text/plain": TEXT}.get(media_type)


def _wrapped_schema(inner: Mapping[str, Any], outer: _Fields) -> Any:
    if not _is_schema(inner):
        return _format_schema(_Fields(inner))
    # Ollama's `format` holds a bare schema too, but so would a field of that name.
    is_ollama = outer.given.keys() == {"format"} or isinstance(outer.get("model"), str)
    names = (*_BARE_WRAPPERS, "format") if is_ollama else _BARE_WRAPPERS
    return inner if any(inner is value for value in outer.each(*names)) else None


def _described(schema: Any, description: Any) -> Any:
    """The schema with its envelope's description, which is meant for the model too."""
    if not description or not isinstance(description, str) or not isinstance(schema, Mapping):
        return schema
    own = schema.get("description")
    texts = dict.fromkeys([description, own] if own and isinstance(own, str) else [description])
    return {**schema, "description": "\n".join(texts)}
