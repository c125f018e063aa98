"""What one model can do with tools."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from llamarail._chat.calls.definitions import for_template
from llamarail._chat.calls.learning import Json, Render, learn_syntax
from llamarail._chat.calls.syntax import Form, Layout, NoSpelling, Syntax
from llamarail._chat.family import Family
from llamarail._frontends.tool_arguments import CompiledTool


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
            definitions = [for_template(tool, defaults_as_text=defaults_as_text) for tool in tools]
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
