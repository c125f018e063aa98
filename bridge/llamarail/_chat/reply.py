"""What the model may write in one turn of a chat, and how that text splits into a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from llamarail._chat.calls.grammar import Literals, calls_grammar
from llamarail._chat.calls.reading import CallReader, WrittenCall, read_json
from llamarail._chat.calls.syntax import GENERIC, Syntax
from llamarail._chat.description import describe
from llamarail._constraint import Constraint, Definition
from llamarail._errors import OutputError
from llamarail._frontends.splitting import with_current_source
from llamarail._frontends.text import regex
from llamarail._frontends.tool_arguments import CompiledTool
from llamarail._frontends.tool_call import ToolCall
from llamarail._frontends.tools import INSTRUCTION, describe_tools, one_call
from llamarail._grammar import nodes
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema

# Where no marker sets calls apart, talk must not start as one does: as JSON, or with a tag that the
# model may have been trained on.
TALK = r"(?s)(?:[^{<\[\s]|\[[^{\s]).*"
FREE_TEXT = regex("(?s).*")


class Said(NamedTuple):
    """A finished turn."""

    content: str
    value: Any = None
    calls: tuple[ToolCall, ...] = ()
    was_cut: bool = False


class Progress(NamedTuple):
    """What is sure of an unfinished turn. Later progress only adds to it."""

    content: str
    calls: list[WrittenCall]


class ReplyFormat:
    """A reply is calls to some of `tools`, or else content, which `output` may constrain."""

    def __init__(
        self,
        tools: Sequence[CompiledTool],
        output: Constraint[Any] | None,
        *,
        must_call: bool,
        is_parallel: bool,
        syntax: Syntax = GENERIC,
        special_tokens: Mapping[str, int],
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.output = output
        self.must_call = must_call
        self.syntax = syntax
        single = syntax.layouts[:1] if syntax is GENERIC else syntax.layouts
        self._layouts = (
            syntax.layouts if is_parallel else tuple(it._replace(later=None) for it in single)
        )
        self._literals = Literals(special_tokens)
        self._reader = CallReader(self._layouts, self.tools)

    @cached_property
    def whole(self) -> Constraint[Said]:
        """Everything that the model may write."""
        if not self.tools:
            content: Definition[Any] = (self.output or FREE_TEXT)._definition
            return Constraint(replace(content, convert=self._content, composition=None))
        if self.must_call:
            return self.calls
        options = (it._definition.grammar for it in (self.calls, self.answer))
        return self._constraint(nodes.alt(*options))

    @cached_property
    def answer(self) -> Constraint[Any]:
        """The content of a reply that has no calls."""
        return self.output or regex(TALK)

    @cached_property
    def calls(self) -> Constraint[Said]:
        """The replies that are nothing but calls."""
        arguments = {name: tool.schema.grammar for name, tool in self.tools.items()}
        grammar = calls_grammar(self._layouts, arguments, self._literals)
        return self._constraint(grammar, self._schema(grammar) if self.syntax is GENERIC else None)

    def describe(self, room: int) -> str:
        """What the prompt must say, beside whatever the template does."""
        answer = describe(self.output, room) if self.output and not self.must_call else ""
        if not self.tools:
            return answer
        lines = [describe_tools(list(self.tools.values())), "", INSTRUCTION]
        if any(layout.later for layout in self._layouts):
            lines.append("If it takes several calls, answer with a JSON list of them.")
        if not self.must_call:
            other = answer or "answer in plain text."
            lines.append(f"If no tool is needed, or once you have the results: {other}")
        return "\n".join(lines)

    def progress(self, text: str) -> Progress:
        if not self._reader.may_start(text):
            return Progress(text, [])
        # An output may start just as a call does.
        may_be_output = self.output and not self.must_call
        return Progress("", [] if may_be_output else list(self._reader.calls(text, read_json)))

    def cut_short(self, text: str) -> Said | None:
        """The reply that a text is even without its end, if it is mere talk."""
        is_talk = text and not self.output and not self._reader.may_start(text)
        return Said(text, was_cut=True) if is_talk else None

    def _constraint(
        self, grammar: nodes.Expr, schema: CompiledSchema | None = None
    ) -> Constraint[Said]:
        return Constraint(Definition(grammar, self._read, str, lambda: self.whole, schema))

    def _schema(self, grammar: nodes.Expr) -> CompiledSchema:
        call = one_call(list(self.tools.values()))._definition.schema
        assert call is not None
        lists = [shapes.Array(rest=call.root, min=1)] * (len(self._layouts) > 1)
        root = shapes.Schema(lambda: (*call.root.shapes, *lists), "calls")
        return replace(call, grammar=grammar, root=root)

    def _read(self, text: str) -> Said:
        calls = with_current_source(self.calls)
        if not self._reader.may_start(text) or (
            self.output and (not calls or calls._mismatch(text))
        ):
            return self._content(text)
        written = self._reader.calls(text, read_json)
        return Said("", calls=tuple(self._validated(call, text) for call in written))

    def _content(self, text: str) -> Said:
        return Said(text, self.output and self.output._definition.convert(text))

    def _validated(self, call: WrittenCall, text: str) -> ToolCall:
        tool = self.tools[call.name]
        try:
            return tool.call(call.arguments)
        except OutputError as error:
            raise OutputError(f"in {tool.place}: {error}", text) from error
