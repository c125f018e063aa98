"""A tool's definition in the plain style that chat templates are written for."""

import json
from typing import Any

from llamarail._chat.calls.learning import Json
from llamarail._frontends.tool_arguments import CompiledTool

# A schema may double at each level of references, so only so many are written out.
_MOST_REFERENCES = 100


def for_template(tool: CompiledTool, *, defaults_as_text: bool) -> Json:
    """`defaults_as_text` is for gpt-oss's template, which needs an enum's default as a string."""
    parameters = _without_references(tool.parameters())
    properties = {key: _plain(it) for key, it in parameters.get("properties", {}).items()}
    for schema in properties.values() if defaults_as_text else ():
        if schema.keys() & {"enum", "oneOf"} and not isinstance(schema.get("default", ""), str):
            schema["default"] = json.dumps(schema["default"], ensure_ascii=False)
    parameters |= {"type": "object", "properties": properties}
    return {"type": "function", "function": tool.definition() | {"parameters": parameters}}


def _plain(given: Json | bool) -> Json:
    """Null becomes `nullable`, as in Transformers. Few templates can print it in a union."""
    if not isinstance(given, dict):
        return {} if given else {"not": {}}
    schema = dict(given)
    match schema:
        case {"anyOf": [dict(branch), {"type": "null"}] | [{"type": "null"}, dict(branch)]}:
            del schema["anyOf"]
            return _plain(branch | schema) | {"nullable": True}
        case {"type": [_, _, *_] as types} if "null" in types:
            rest = [it for it in types if it != "null"]
            schema |= {"type": rest if len(rest) > 1 else rest[0], "nullable": True}
    if schema.get("type") == "array":  # Without the key, Jinja's `.items` is the dict's method.
        schema.setdefault("items", {})
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = _plain(schema[keyword])
    if isinstance(members := schema.get("properties"), dict):
        schema["properties"] = {key: _plain(it) for key, it in members.items()}
    return schema


def _without_references(schema: Json) -> Json:
    """Many templates print a few keywords of each property, and `$ref` is not among them."""
    shared, written, kept = schema.get("$defs", {}), 0, False

    def inlined(part: Any, open_names: frozenset[str]) -> Any:
        nonlocal written, kept
        if isinstance(part, list):
            return [inlined(item, open_names) for item in part]
        if not isinstance(part, dict):
            return part
        members = {key: inlined(member, open_names) for key, member in part.items()}
        if not isinstance(reference := members.get("$ref"), str):
            return members
        name = reference.removeprefix("#/$defs/")
        if name in open_names or written >= _MOST_REFERENCES or type(shared.get(name)) is not dict:
            kept = True
            return members
        written += 1
        del members["$ref"]
        return inlined(shared[name], open_names | {name}) | members

    result: Json = inlined({key: it for key, it in schema.items() if key != "$defs"}, frozenset())
    return result | {"$defs": shared} if kept and shared else result
