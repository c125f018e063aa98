"""What the model may write in one turn of a chat, and how that text splits into a reply."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from llamarail._chat.calls.toolset import Toolset, WrittenCall
from llamarail._chat.description import NO_FRAME, Frame, describe
from llamarail._chat.markers import overlap_start
from llamarail._chat.template import Offer
from llamarail._compiled import Compiled
from llamarail._frontends.composition import with_current_source
from llamarail._frontends.text import from_regex
from llamarail._frontends.tool_call import ToolCall
from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import before_marker
from llamarail._grounding.tracing import inside
from llamarail._schema.compiler import CompiledSchema

# Where no marker sets calls apart, prose must not start as one does: as JSON, in a code fence, or
# with a tag that the model may have been trained on.
PROSE = r"(?s)(?:[^{<`\[\s]|\[[^{\s]).*"
FREE_TEXT = from_regex("(?s).*")
# Templates differ from their own models in the white space round calls.
_PADDING = nodes.repeat(nodes.chars(charset.of(" \n")), 0, 2)


class ParsedReply(NamedTuple):
    """A finished turn."""

    content: str
    value: Any = None
    calls: tuple[ToolCall, ...] = ()
    was_cut: bool = False


class Progress(NamedTuple):
    """The part of an unfinished turn that cannot change. Later progress only adds to it."""

    content: str
    calls: list[WrittenCall]


class ReplyFormat:
    """A reply is calls, perhaps after some prose, or else an answer, which `output` may hold."""

    def __init__(
        self, toolset: Toolset | None, output: Compiled[Any] | None, *, must_call: bool
    ) -> None:
        self.toolset = toolset
        self.tools = toolset.tools if toolset else {}
        self.output = None if must_call else output
        self.must_call = must_call
        self.is_generic = bool(toolset and toolset.is_generic)
        self._trigger = toolset.syntax.trigger if toolset else ""
        self._opening = toolset.syntax.answer_opening if toolset else ""
        # Whether prose may run on until a marker starts the calls.
        self._talks_first = bool(self._trigger and not self.output)
        self.offer = Offer(toolset.definitions if toolset else [], self._opening)

    @cached_property
    def whole(self) -> Compiled[ParsedReply]:
        """Everything that the model may write."""
        if not self.toolset:
            content: Compiled[Any] = self.answer.unbound
            convert = partial(_answered, self.output and self.output.unbound)
            whole = replace(content, convert=convert, composition=None)
            source = self.answer.source
            return whole.bind(source.text) if source else whole
        if self.must_call:
            return self.calls
        answer = nodes.seq(self.toolset.literal(self._opening), self.answer.grammar)
        if self._talks_first:
            calls = nodes.seq(self.toolset.grammar, _PADDING)
            return self._constraint(nodes.seq(answer, nodes.optional(calls)))
        return self._constraint(nodes.alt(self.calls.grammar, answer))

    @cached_property
    def answer(self) -> Compiled[Any]:
        """The content of a reply."""
        if self.output or not self.toolset or self._opening:
            return self.output or FREE_TEXT
        if not self._trigger:
            return from_regex(PROSE)
        return self._constraint(nodes.rule("talk", before_marker(self._trigger).to_expr()))

    @cached_property
    def calls(self) -> Compiled[ParsedReply]:
        """The replies that are nothing but calls."""
        assert self.toolset
        before = _PADDING if self._trigger else nodes.EMPTY
        after = nodes.EMPTY if self.toolset.is_generic else _PADDING
        grammar = nodes.seq(before, self.toolset.grammar, after)
        return self._constraint(grammar, self.toolset.schema())

    def describe(self, frame: Frame = NO_FRAME, shown: Collection[str] = ()) -> str:
        """What the prompt must say, beside whatever the template does."""
        answer = describe(self.output, frame, shown) if self.output else ""
        if not self.toolset:
            return answer
        lines = [self.toolset.describe(must_call=self.must_call)]
        if answer:
            lines.append(f"If no tool is needed, or once you have the results: {answer}")
        elif lines[0] and not self.must_call:
            lines.append("If none fits, answer the request yourself, in plain text.")
        return "\n".join(filter(None, lines))

    @property
    def after_results(self) -> str:
        """Without these words, a small model that is not trained on tools repeats its call."""
        if self.must_call:
            return ""
        manner = "in the form given above" if self.output else "in plain words"
        return f"\n\nUse this to answer {manner}, unless the request needs another call."

    def progress(self, text: str) -> Progress:
        content, calls = self._split(text)
        if calls is None and self._talks_first:
            content = content[: overlap_start(content, self._trigger)].rstrip()
        # An output may start just as a call does.
        if calls is None or self.output or not self.toolset:
            return Progress(content, [])
        return Progress(content, self.toolset.calls_in(calls, is_whole=False))

    def cut_short(self, text: str) -> ParsedReply | None:
        """The reply for a text that ran out of tokens. Only prose is usable unfinished."""
        content, calls = self._split(text)
        is_prose = content and calls is None and not self.output
        return ParsedReply(content, was_cut=True) if is_prose else None

    def _split(self, text: str) -> tuple[str, str | None]:
        """The content so far, and the text of the calls if they seem to have begun."""
        if not self.toolset:
            return text, None
        if self._talks_first:
            content, trigger, rest = text.partition(self._trigger)
            return (content.rstrip(), trigger + rest) if trigger else (content, None)
        calls = text.lstrip() if self._trigger else text
        if self.toolset.may_start(calls):
            return "", calls
        return text[len(self._opening) :] if text.startswith(self._opening) else "", None

    def _constraint(
        self, grammar: nodes.Expr, schema: CompiledSchema | None = None
    ) -> Compiled[ParsedReply]:
        locale = self.output.locale if self.output else None
        return Compiled(grammar, self._read, str, lambda: self.whole, schema, locale=locale)

    def _read(self, text: str) -> ParsedReply:
        assert self.toolset
        content, calls = self._split(text)
        if calls is None or not self._is_calls(text):
            return _answered(self.output, text.removeprefix(self._opening))
        validated = []
        for number, call in enumerate(self.toolset.calls_in(calls, is_whole=True)):
            with inside(number):
                validated.append(self.tools[call.name].call(call.arguments, text))
        return ParsedReply(content, calls=tuple(validated))

    def _is_calls(self, text: str) -> bool:
        """Whether a text that starts as calls do is not an answer after all."""
        if not self.output:
            return not self._opening or not text.startswith(self._opening)
        calls = with_current_source(self.calls)
        return calls is not None and not calls.mismatch(text)


def _answered(output: Compiled[Any] | None, text: str) -> ParsedReply:
    return ParsedReply(text, output and output.convert(text))
