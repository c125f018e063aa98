"""Reads tool definitions, and lists of them, into one shape."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._frontends.envelopes.fields import Fields, as_data, decoded, is_json_object

Json = dict[str, Any]
# A function, a class, or a dict of "name", "description" and "parameters". OpenAI's custom tools
# take one text, and have a "format" in place of the parameters.
Tool = Callable[..., Any] | Json

_WRAPPERS = ("function", "tool_spec", "custom", "system_tool")
_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema", "schema")
_LISTS = ("tools", "function_declarations", "functions")
_LIST_WRAPPERS = ("tool_config", "result", "config")
# Keys that no API has, but that plainly hold arguments.
_MISPLACED = ("properties", "arguments", "args", "params", "input", "inputs")
# A key that starts with one of these holds the schema of the result, not of the arguments.
_RESULT_PREFIXES = ("output", "response", "return", "result")


def read_tools(options: Any) -> list[Tool]:
    """Every tool in a list, or in an envelope that holds a list."""
    options = as_data(options)
    listed = listed_tools(Fields(options)) if isinstance(options, Mapping) else options
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise TypeError("tools takes a list of tools, even for one")
    tools: list[Tool] = []
    for index, option in enumerate(map(as_data, listed)):
        fields = Fields(option)
        if not isinstance(option, Mapping):
            if not callable(option):
                raise TypeError(
                    f"tool {index} must be a function, a Pydantic model or a tool definition, "
                    f"not {type(option).__name__}"
                )
            tools.append(option)
        elif not is_tool(fields) and listed_tools(fields) is not None:
            tools += read_tools(option)
        elif fields.get("cache_point") is None:  # Bedrock marks a cached prefix among its tools.
            tools.append(_read_definition(fields, index))
    return tools


def listed_tools(fields: Fields) -> Any:
    """The list of tools in an envelope, or None."""
    if (declarations := fields.get("function_declarations")) is not None:
        # Beside them, each key of Gemini's `Tool` turns on a tool that Google runs.
        for key, value in fields.given.items():
            if value is not declarations:
                raise _has_no_schema(key)
    for holder in (fields, *map(Fields, fields.each(*_LIST_WRAPPERS))):
        if isinstance(listed := holder.get(*_LISTS), list | tuple):
            return listed
    return None


def is_tool(outer: Fields) -> bool:
    kind, fields = outer.get("type"), outer.inside(*_WRAPPERS)
    is_named = isinstance(fields.get("name"), str)
    if kind or fields is not outer:
        return kind in ("function", "custom") or is_named
    return any(map(is_json_object, fields.each(*_SCHEMAS)))


def _read_definition(outer: Fields, index: int) -> Json:
    if not isinstance(outer.get("function") or {}, Mapping):
        raise TypeError(f'tool {index} needs a dict as its "function"')
    fields = outer.inside(*_WRAPPERS)
    name = fields.get("name")
    schemas = [*fields.each(*_SCHEMAS), *outer.each(*_SCHEMAS)]
    description = fields.get("description") or outer.get("description") or fields.get("title")
    if not schemas and outer.get("type") == "custom":
        about = {"type": "custom", "name": name, "description": description}
        return about | {"format": _text_format(Fields(fields.get("format")), name)}
    if not schemas:
        _check_takes_nothing(outer, fields)
    try:
        schema = _parameters(schemas, [*fields.each("required"), *outer.each("required")])
    except ConstraintError as error:
        raise ConstraintError(f"in the arguments of tool {name!r}: {error}") from None
    return {"name": name, "description": description, "parameters": schema}


def _text_format(fields: Fields, name: str) -> Json:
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
    schema = decoded(next(filter(None, schemas), {}))
    if isinstance(schema, Mapping) and schema.keys() == {"json"}:  # Bedrock's wrapper.
        schema = decoded(schema["json"])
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


def _check_takes_nothing(outer: Fields, fields: Fields) -> None:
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
