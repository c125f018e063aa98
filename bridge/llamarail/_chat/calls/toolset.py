"""Some tools in one syntax: the grammar of their calls, and the calls in a text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from llamarail._chat.calls.grammar import Literals, calls_grammar
from llamarail._chat.calls.reading import CallReader, ReadArguments, WrittenCall, read_json
from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.calls.syntax import GENERIC, CallField, NoSpelling
from llamarail._chat.calls.tagged import tagged_objects
from llamarail._chat.calls.tagged_reading import TaggedReader
from llamarail._frontends.tool_arguments import CompiledTool
from llamarail._frontends.tools import CALL_FORM, INSTRUCTION, call_schema, describe_tools
from llamarail._grammar import nodes
from llamarail._grammar.limits import LimitError, bounded_work
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.writer import Writer

_MUST_CALL = "Call the tool that fits the request below."
_MAY_CALL = "If one of them fits the request, call it."
_MAY_WRITE_JSON = f"If one of them fits the request, answer with only JSON: {CALL_FORM}"
_SEVERAL = "If it takes several calls, answer with a JSON list of them."


class Toolset:
    def __init__(
        self, tools: Sequence[CompiledTool], support: ToolSupport | None, *, is_parallel: bool
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.syntax = syntax = support.syntax if support else GENERIC
        self.literals = Literals(support.special_tokens if support else {})
        self.definitions = support.definitions(tools) if support else []
        single = syntax.layouts[:1] if syntax is GENERIC else syntax.layouts
        self._layouts = (
            syntax.layouts if is_parallel else tuple(it._replace(later=None) for it in single)
        )
        self._reader = CallReader(self._layouts, self.tools)
        self._read_arguments: ReadArguments = read_json
        if tags := syntax.tags:
            objects = {it.name: tagged_objects(it.schema.root, tags, self.literals) for it in tools}
            self._read_arguments = TaggedReader(tags, objects).read
            arguments = {it: nodes.alt(*(one.grammar for one in objects[it])) for it in objects}
        else:
            arguments = {tool.name: self._json_arguments(tool) for tool in tools}
        self.grammar = calls_grammar(self._layouts, arguments, self.literals)

    @classmethod
    def of(
        cls, tools: Sequence[CompiledTool], support: ToolSupport | None, *, is_parallel: bool
    ) -> Self:
        """In the model's own syntax if that can say all of them, and else in the generic form."""
        if support and all(re.fullmatch(CallField.NAME.value, tool.name) for tool in tools):
            with suppress(NoSpelling, LimitError), bounded_work():
                return cls(tools, support, is_parallel=is_parallel)
        return cls(tools, None, is_parallel=is_parallel)

    @property
    def is_generic(self) -> bool:
        return self.syntax is GENERIC

    def schema(self) -> CompiledSchema | None:
        """Generic calls are JSON, which Ollama can enforce."""
        if not self.is_generic:
            return None
        call = call_schema(list(self.tools.values()), self.grammar)
        lists = [shapes.Array(rest=call.root, min=1)] * (len(self._layouts) > 1)
        return replace(call, root=shapes.Schema(lambda: (*call.root.shapes, *lists), "calls"))

    def describe(self, *, must_call: bool) -> str:
        """What the model must be told, if the template does not tell it."""
        if self.syntax.shows_tools:
            return ""
        lines = [describe_tools(list(self.tools.values())), ""]
        if not self.is_generic:
            lines.append(_MUST_CALL if must_call else _MAY_CALL)
        else:
            lines.append(INSTRUCTION if must_call else _MAY_WRITE_JSON)
            lines += [_SEVERAL] * (len(self._layouts) > 1)
        return "\n".join(lines)

    def may_start(self, text: str) -> bool:
        """Whether a text starts as calls do, as far as it goes."""
        return self._reader.may_start(text)

    def calls_in(self, text: str, *, is_whole: bool) -> list[WrittenCall]:
        """Arguments in tags have no JSON until they are whole."""
        if self.syntax.tags and not is_whole:
            return []
        return list(self._reader.calls(text, self._read_arguments))

    def _json_arguments(self, tool: CompiledTool) -> nodes.Expr:
        if self.syntax.whitespace == tool.schema.whitespace:
            return tool.schema.grammar
        return Writer(self.syntax.whitespace, False, strict=False).write(tool.schema.root)
