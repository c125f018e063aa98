"""What one model can do with tools, and what its template is handed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llamarail._chat.calls.learning import Json, Render, learn_syntax
from llamarail._chat.calls.syntax import Form, Layout, NoSpelling, Syntax
from llamarail._chat.family import Family
from llamarail._frontends.tool_arguments import CompiledTool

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
        for respell in (dict, _without_null_types):
            definitions = [_definition(tool, respell) for tool in tools]
            prompt = self.render([{"role": "user", "content": "Hello"}], definitions)
            if all(tool.name in prompt for tool in tools):
                return definitions
        raise NoSpelling("the template cannot show these tools")


def tool_support(
    render: Render, family: Family, special_tokens: Mapping[str, int], end_markers: Collection[str]
) -> ToolSupport | None:
    """`end_markers` are the spellings of the tokens that end a generation."""
    if not (syntax := learn_syntax(render, family)):
        return None

    def up_to_end(form: Form) -> Form:
        for place, part in enumerate(form):
            if isinstance(part, str) and (
                ends := [part.find(it) for it in end_markers if it in part]
            ):
                return (*form[:place], part[: min(ends)])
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


def _definition(tool: CompiledTool, respell: Callable[[Json], Json]) -> Json:
    """A definition with all that templates take for granted."""
    parameters = _without_references(tool.parameters())
    properties = {
        key: respell(schema) if isinstance(schema, dict) else schema
        for key, schema in parameters.get("properties", {}).items()
    }
    parameters |= {"type": "object", "properties": properties}
    return {"type": "function", "function": tool.definition() | {"parameters": parameters}}


def _without_null_types(schema: Json) -> Json:
    """The same schema for Hermes's template, which never returns from a `type` that has null."""
    schema, types = dict(schema), schema.get("type", [])
    if isinstance(values := schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _without_null_types(values)
    if "null" in types:
        del schema["type"]
        schema["allOf"] = [{"type": types}, *schema.get("allOf", [])]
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
