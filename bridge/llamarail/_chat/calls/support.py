"""What one model can do with tools: the syntax of its calls, and how its template shows them."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llamarail._chat.calls.learning import Json, Render, learn_syntax
from llamarail._chat.calls.syntax import Form, Layout, NoSpelling, Syntax
from llamarail._chat.family import Family
from llamarail._frontends.tools import CompiledTool
from llamarail._grammar import nodes, tokens

# A schema may double at each level of references, so only so many are written out.
_MOST_REFERENCES = 100


@dataclass(frozen=True, eq=False)
class ToolSupport:
    syntax: Syntax
    # The tokens, by their spelling, that the syntax must write as tokens.
    special_tokens: Mapping[str, int]
    render: Render

    def definitions(self, tools: Sequence[CompiledTool]) -> list[Json]:
        """What to hand the template. It is a program, which an unusual schema can break."""
        if not self.syntax.shows_tools:
            return []
        for defaults_as_text in (False, True):
            definitions = [_for_template(tool, defaults_as_text=defaults_as_text) for tool in tools]
            prompt = self.render([{"role": "user", "content": "Hello"}], definitions)
            if all(tool.name in prompt for tool in tools):
                return definitions
        raise NoSpelling("the template cannot show these tools")

    def literal(self, text: str) -> nodes.Expr:
        """One of the syntax's own texts, in which the special tokens are tokens."""
        longest_first = sorted(self.special_tokens, key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})", text)
        return nodes.seq(*map(self._token_or_text, pieces))

    def _token_or_text(self, text: str) -> nodes.Expr:
        token = self.special_tokens.get(text)
        return nodes.text(text) if token is None else tokens.token(((token, token),), text)


def tool_support(
    render: Render, family: Family, special_tokens: Mapping[str, int], end_markers: Collection[str]
) -> ToolSupport | None:
    """`end_markers` are the spellings of the tokens that end a generation."""
    if not (syntax := learn_syntax(render, family)):
        return None

    def up_to_end(form: Form) -> Form:
        for place, part in enumerate(form):
            if isinstance(part, str) and any(it in part for it in end_markers):
                end = min(part.find(it) for it in end_markers if it in part)
                return (*form[:place], part[:end])
        return form

    layouts = tuple(
        Layout(first, later if later and up_to_end(later) == later else None, up_to_end(end))
        for first, later, end in syntax.layouts
        if up_to_end(first) == first
    )
    if not layouts or any(marker in syntax.answer_opening for marker in end_markers):
        return None
    syntax = replace(syntax, layouts=layouts)
    used = {name: token for name, token in special_tokens.items() if syntax.spells(name)}
    return ToolSupport(syntax, used, render)


def _for_template(tool: CompiledTool, *, defaults_as_text: bool) -> Json:
    """A tool's definition in the plain style that chat templates are written for.

    `defaults_as_text` is for gpt-oss's template, which needs an enum's default as a string.
    """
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
