"""Some tools in one syntax: the grammar of their calls, and the calls in a text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import NamedTuple, Self

from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.calls.syntax import GENERIC, CallField, Form, Layout, NoSpelling
from llamarail._chat.calls.tagged import TaggedArguments
from llamarail._decode.cursor import Cursor
from llamarail._frontends.tools import (
    CALL_FORM,
    INSTRUCTION,
    CompiledTool,
    call_schema,
    describe_tools,
)
from llamarail._grammar import nodes
from llamarail._grammar.limits import LimitError, bounded_work
from llamarail._grammar.nodes import Expr
from llamarail._regex.compiler import compile_regex
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.spelling import escape
from llamarail._schema.writer import Writer

_MUST_CALL = "Call the tool that fits the request below."
_MAY_CALL = "If one of them fits the request, call it."
_MAY_WRITE_JSON = f"If one of them fits the request, answer with only JSON: {CALL_FORM}"
_SEVERAL = "If it takes several calls, answer with a JSON list of them."


class WrittenCall(NamedTuple):
    name: str
    # JSON text, which may be unfinished.
    arguments: str


class Toolset:
    def __init__(
        self, tools: Sequence[CompiledTool], support: ToolSupport | None, *, is_parallel: bool
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.syntax = syntax = support.syntax if support else GENERIC
        self.is_generic = support is None
        self.literal = cache(support.literal) if support else nodes.text
        self.definitions = support.definitions(tools) if support else []
        layouts = syntax.layouts
        if not is_parallel:  # The second generic layout is the list of calls.
            layouts = tuple(it._replace(later=None) for it in (layouts if support else layouts[:1]))
        self._has_list = self.is_generic and is_parallel
        self._tagged = {
            tool.name: TaggedArguments(tool.schema.root, syntax.tags, self.literal)
            for tool in tools
            if syntax.tags
        }
        self._arguments = {tool.name: self._arguments_grammar(tool) for tool in tools}
        self.grammar = nodes.rule("calls", nodes.alt(*map(self._laid_out, layouts)))
        self._openings = tuple(_opening(it.first, name) for it in layouts for name in self.tools)
        self._patterns = [
            (self._pattern(it.first), it.later and self._pattern(it.later)) for it in layouts
        ]

    @classmethod
    def of(
        cls, tools: Sequence[CompiledTool], support: ToolSupport | None, *, is_parallel: bool
    ) -> Self:
        """In the model's own syntax if that can say all of them, and else in the generic form."""
        if support and all(re.fullmatch(CallField.NAME.value, tool.name) for tool in tools):
            with suppress(NoSpelling, LimitError), bounded_work():
                return cls(tools, support, is_parallel=is_parallel)
        return cls(tools, None, is_parallel=is_parallel)

    def schema(self) -> CompiledSchema | None:
        """Generic calls are JSON, which Ollama can enforce."""
        if not self.is_generic:
            return None
        call = call_schema(list(self.tools.values()), self.grammar)
        lists = [shapes.Array(rest=call.root, min=1)] * self._has_list
        return replace(call, root=shapes.Schema(lambda: (*call.root.shapes, *lists), "calls"))

    def describe(self, *, must_call: bool) -> str:
        """What the model must be told, if the template does not tell it.

        It goes in the user's message, since with tools in the system text a small model rarely
        calls. It shows one call, since a model that is shown a list adds calls of its own.
        """
        if self.syntax.shows_tools:
            return ""
        lines = [describe_tools(list(self.tools.values())), ""]
        if not self.is_generic:
            lines.append(_MUST_CALL if must_call else _MAY_CALL)
        else:
            lines.append(INSTRUCTION if must_call else _MAY_WRITE_JSON)
            lines += [_SEVERAL] * self._has_list
        return "\n".join(lines)

    def may_start(self, text: str) -> bool:
        """Whether a text starts as calls do, as far as it goes."""
        return text.startswith(self._openings) or any(it.startswith(text) for it in self._openings)

    def calls_in(self, text: str, *, is_whole: bool) -> list[WrittenCall]:
        """Arguments in tags have no JSON until they are whole."""
        if self._tagged and not is_whole:
            return []
        calls = []
        for first, later in self._patterns:
            head = first.match(text)
            while head:
                name = json.loads(f'"{head[1]}"')
                read = self._tagged[name].read if self._tagged else _read_json
                arguments, length = read(text[head.end() :])
                calls.append(WrittenCall(name, arguments))
                head = later.match(text, head.end() + length) if later else None
            if calls:
                break
        return calls

    def _arguments_grammar(self, tool: CompiledTool) -> Expr:
        if self._tagged:
            return self._tagged[tool.name].grammar
        if self.syntax.whitespace == tool.schema.whitespace:
            return tool.schema.grammar
        return Writer(self.syntax.whitespace, False, strict=False).write(tool.schema.root)

    def _laid_out(self, layout: Layout) -> Expr:
        more = nodes.repeat(self._any_call(layout.later)) if layout.later else nodes.EMPTY
        return nodes.seq(self._any_call(layout.first), more, self._written(layout.end))

    def _any_call(self, form: Form) -> Expr:
        shared = form.index(CallField.NAME)
        calls = (
            nodes.seq(self._written(form[shared:], name), arguments)
            for name, arguments in self._arguments.items()
        )
        return nodes.seq(self._written(form[:shared]), nodes.rule("call", nodes.alt(*calls)))

    def _written(self, form: Form, name: str = "") -> Expr:
        def piece(part: str | CallField) -> Expr:
            if part is CallField.NAME:
                return nodes.text(escape(name))
            return _field_grammar(part) if isinstance(part, CallField) else self.literal(part)

        return nodes.seq(*map(piece, form))

    def _pattern(self, form: Form) -> re.Pattern[str]:
        """A name counts only once something follows it, as it could be the start of another."""
        name = f"({'|'.join(re.escape(escape(name)) for name in self.tools)})(?=[^\\w.-])"

        def piece(part: str | CallField) -> str:
            if part is CallField.NAME:
                return name
            return part.value if isinstance(part, CallField) else re.escape(part)

        return re.compile("".join(map(piece, form)))


@cache
def _field_grammar(field: CallField) -> Expr:
    return compile_regex(field.value)


def _opening(form: Form, name: str) -> str:
    known = takewhile(lambda part: part not in (CallField.ID, CallField.NUMBER), form)
    return "".join(part if isinstance(part, str) else escape(name) for part in known)


def _read_json(text: str) -> tuple[str, int]:
    """The JSON value that starts a text, as far as it goes, and its length."""
    cursor = Cursor(text.encode())
    value = cursor.text[: cursor.end].decode()
    return value, len(value)
