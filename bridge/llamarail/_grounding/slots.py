"""A slot is a place in a grammar for a value that a source may spell in its own way.

It is a quote, or a rule that has a `kind`. For one source, an `Offer` says what else the model may
write there, and what that is in the constraint's own spelling.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary

from llamarail._grammar import nodes
from llamarail._grammar.nodes import Expr, Placeholder, Rule
from llamarail._grounding.readings import Meaning, Mention, Reading
from llamarail._grounding.source import Source
from llamarail._grounding.spans import spans_for
from llamarail._packages import naming_missing_packages
from llamarail._schema.quotes import ANY_KIND, Quotation
from llamarail._schema.scalars import holds_string
from llamarail._schema.spelling import FREE_CHARACTER, escape

YES_OR_NO = ("yes", "no")
_ANY_QUOTE = nodes.repeat(FREE_CHARACTER, 1)
_BOOLEANS = dict(zip(map(json.dumps, YES_OR_NO), ("true", "false"), strict=True))


def filled(slot: Expr, source: Source) -> Expr:
    """For a quote, the source's spans or the values that it spells. Any other slot stays."""
    if type(slot) is not Placeholder:
        return slot
    if isinstance(slot.wanted, Quotation):
        return spans_for(slot.wanted, source.layouts[0])
    return nodes.words(values_for(slot, source))


def unsourced(leaf: Expr) -> Expr:
    """For a quote, all that any source could allow. Any other leaf stays."""
    if type(leaf) is not Placeholder:
        return leaf
    return leaf.wanted if type(leaf.wanted) is Rule else _ANY_QUOTE


def values_for(slot: Expr, source: Source) -> list[str]:
    """For a quoted value, the texts that a constraint allows. Other slots need no list."""
    if type(slot) is not Placeholder or type(rule := slot.wanted) is not Rule:
        return []
    readings = (it for mention in source.mentions(rule.kind) for it in mention.readings)
    return [form for it in readings for form in _scalar(rule).forms_of(it)]


class QuoteOffer:
    """The source's spans, also with their line wraps undone."""

    def __init__(self, quotation: Quotation, source: Source) -> None:
        self._quotation = quotation
        self._source = source
        self.is_wider = len(source.layouts) > 1

    @cached_property
    def grammar(self) -> Expr:
        return nodes.alt(*(spans_for(self._quotation, it) for it in self._source.layouts))

    def meanings(self, written: str, repeats: int) -> list[Meaning]:
        """A repeat of the same words takes their next place, which may be wrapped differently."""
        text = json.loads(f'"{written}"')
        spans = (self._source.text[start:end] for start, end in self._source.places(text))
        fitting = [it for it in spans if holds_string(self._quotation.shape, it) is not False]
        if not fitting or (text in fitting and text != " ".join(text.split())):
            return [Meaning(written)]
        return [Meaning(escape(fitting[repeats % len(fitting)]))]


class AnswerOffer:
    """Yes and no for a lone boolean. Some small models write `true` whatever they read."""

    is_wider = True

    def __init__(self, rule: Rule) -> None:
        self.grammar = nodes.alt(rule.body, nodes.words(_BOOLEANS))

    def meanings(self, written: str, repeats: int) -> list[Meaning]:
        return [Meaning(_BOOLEANS.get(written, written))]


class ValueOffer:
    """The source's spellings of the values that a rule takes.

    `may_be_bare` lets a number stand outside quotation marks, though that is no longer JSON.
    """

    def __init__(self, rule: Rule, source: Source, *, is_quoted: bool, may_be_bare: bool) -> None:
        self._rule, self._kind = rule, rule.kind
        self._is_quoted, self._may_be_bare = is_quoted, may_be_bare
        self._table: dict[str, list[Meaning]] = {}
        mentions = source.mentions(rule.kind)
        for mention in {it.copies: it for it in mentions}.values():
            self._add(mention)
        if not is_quoted and rule.kind != ANY_KIND:
            self._correct(mentions)
        self.is_wider = is_quoted or any(
            written.strip('"') != it.text.strip('"')
            for written, each in self._table.items()
            for it in each
        )
        offered = nodes.words(self.texts)
        self.grammar = (
            offered if is_quoted else nodes.alt(nodes.rule(rule.name, rule.body), offered)
        )

    @cached_property
    def _scalar(self) -> "_Scalar":
        """Found only for a text that has a mention, as it needs an automaton."""
        return _scalar(self._rule)

    @property
    def texts(self) -> list[str]:
        return list(self._table) if self.is_wider else []

    def meanings(self, written: str, repeats: int) -> list[Meaning]:
        return self._table.get(written) or [Meaning(written)]

    def _add(self, mention: Mention) -> None:
        # A schema may have hundreds of patterns, and a text hundreds of plain numbers.
        if self._kind == ANY_KIND and mention.copies == mention.readings[0].forms[:1]:
            return
        if not (meanings := self._meanings_of(mention.readings)):
            return
        is_string, is_number = meanings[0].text.startswith('"'), self._kind == "number"
        on_one_line = (" ".join(it.split()) for it in mention.copies)
        for copy in dict.fromkeys([*mention.copies, *on_one_line]):
            # Where a plain number is wanted, a model turns "three" into digits by itself.
            if is_number and not self._is_quoted and not any(map(str.isdigit, copy)):
                continue
            written = [f'"{escape(copy)}"'] if is_string or is_number else []
            if not is_string and (self._may_be_bare or not is_number) and copy.isprintable():
                written.append(copy)
            for text in written:
                # What a pattern takes as it stands is no other spelling of anything.
                if self._kind != ANY_KIND or not self._scalar.takes(text):
                    self._table.setdefault(text, meanings)
        if is_number and self._is_quoted:
            for reading in mention.readings:
                for form in self._scalar.forms_of(reading):
                    self._table.setdefault(form, [Meaning(form)])

    def _correct(self, mentions: list[Mention]) -> None:
        """A model that turns 04/05/2022 into an ISO date may swap the day and the month.

        It may also drop the "pm" of a time. So each misreading stands for its mention, unless it is
        the value of another.
        """
        spelled_by = defaultdict(set)
        for mention in mentions:
            for form in (form for it in mention.readings for form in it.forms):
                spelled_by[form].add(mention.copies[0])
        for mention in mentions:
            if not (meanings := mention.misreadings and self._meanings_of(mention.readings)):
                continue
            right = [form for it in mention.readings for form in it.forms] * (len(meanings) == 1)
            for form in (form for it in mention.misreadings for form in it.forms):
                is_misread = form not in right and spelled_by[form] <= {mention.copies[0]}
                if is_misread and (text := self._scalar.spelling_of(form)):
                    corrected = [it._replace(is_correction=True) for it in meanings]
                    self._table.setdefault(text, corrected)

    def _meanings_of(self, readings: Iterable[Reading]) -> list[Meaning]:
        fitting = ((self._scalar.forms_of(it), it) for it in readings)
        return [Meaning(forms[0], it.words, it.convention) for forms, it in fitting if forms]


class _Scalar:
    """Tells which texts a rule takes. Threads may share one."""

    def __init__(self, rule: Rule) -> None:
        with naming_missing_packages():
            from llamarail._engine.automaton import START, Automaton
            from llamarail._engine.lowering import lower

        self._automaton, self._start = Automaton(lower(rule)), START
        self._is_number = rule.kind == "number"
        self._lock = Lock()

    def takes(self, text: str) -> bool:
        data = text.encode()
        with self._lock:
            state, length = self._automaton.advance(self._start, data)
            return length == len(data) and self._automaton.accepts(state)

    def spelling_of(self, form: str) -> str | None:
        """A form as the rule has it, bare or as a JSON string."""
        return next(filter(self.takes, (form, f'"{form}"')), None)

    def forms_of(self, reading: Reading) -> list[str]:
        """All of a number's forms are equal. Of any other value, only the best that fits counts."""
        spellings = filter(None, map(self.spelling_of, reading.forms))
        return list(spellings if self._is_number else filter(None, [next(spellings, None)]))


_scalars: WeakKeyDictionary[Rule, _Scalar] = WeakKeyDictionary()


def _scalar(rule: Rule) -> _Scalar:
    return _scalars.get(rule) or _scalars.setdefault(rule, _Scalar(rule))
