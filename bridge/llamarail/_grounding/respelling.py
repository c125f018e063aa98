"""The model copies, and we respell.

Shown "31 August 2027" under the mask of an ISO date, a small model writes 3188-08-31. So it gets a
wider grammar, in which each slot also takes the source's spellings, and what it writes there is
turned into the constraint's own:

    written     {"due": "31 August 2027", "total": 12,480}
    respelled   {"due": "2027-08-31", "total": 12480}

Only the grammar knows where the slots are, as the text may be JSON, a template or a model's own
syntax for calls, and a later key may pick the branch of a union. So the text is followed through
the grammar's *skeleton*, which has a tag in place of each slot.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import takewhile
from typing import NamedTuple

from llamarail._engine.automaton import START, Automaton
from llamarail._engine.lowering import lower
from llamarail._engine.program import Program
from llamarail._engine.tokens import Bytes
from llamarail._grammar import nodes
from llamarail._grammar.nodes import NOTHING, Distinct, Expr, Fallback, Placeholder, Rule
from llamarail._grammar.rewrite import trim
from llamarail._grammar.tokens import as_text
from llamarail._grounding.locales import likely_conventions
from llamarail._grounding.readings import SUREST_GUESS, Part
from llamarail._grounding.slots import AnswerOffer, QuoteOffer, ValueOffer, filled
from llamarail._grounding.source import Source
from llamarail._grounding.spans import unwrapped
from llamarail._schema.quotes import Quotation

Offer = AnswerOffer | QuoteOffer | ValueOffer

# UTF-8 never uses this byte, so no text can pass for a tag.
_TAG_START = b"\xf8"


class Slots:
    """The slots of a grammar whose quotes have no source yet."""

    def __init__(self, grammar: Expr) -> None:
        self.grammar = grammar
        parts = nodes.descendants(grammar)
        items = [it for it in parts if type(it) is Distinct and not it.is_key]
        # The matcher reads the items of a set as JSON, so 1,200 would be two of them.
        self.in_sets = {part for it in items for part in nodes.descendants(it.body)}
        # It compares them as they are written, so a second spelling could hide a repeat.
        self.unique = {
            part for it in items if it.need.keyword for part in nodes.descendants(it.body)
        }
        self.nodes: list[Expr] = [
            it for it in parts if type(it) is Placeholder or (type(it) is Rule and it.kind)
        ]
        self.tags = [_TAG_START + b"%d." % number for number in range(len(self.nodes))]

    @cached_property
    def skeleton(self) -> Program:
        tags = {node: Bytes(False, tag) for node, tag in zip(self.nodes, self.tags, strict=True)}

        def tagged(node: Expr) -> Expr:
            if type(node) is Distinct:
                return tagged(node.body)
            if type(node) is Fallback:
                return nodes.alt(node.body, node.subset)
            return tags.get(node, node)

        return lower(as_text(trim(self.grammar, replace_branch=tagged)))


class Respelling:
    """What a model may write for one row.

    `quoted` is the source of its quotes, and `shown` all the text that the model reads.
    """

    def __init__(self, slots: Slots, quoted: Source, shown: Source) -> None:
        self.slots = slots
        self._quoted, self._shown = quoted, shown
        self._offers: dict[Expr, Offer] = {}
        offers = [self.offer(it) for it in slots.nodes if it not in slots.unique]
        self.is_wider = any(offer.is_wider for offer in offers)

    @cached_property
    def grammar(self) -> Expr:
        slots = set(self.slots.nodes)
        return trim(
            self.slots.grammar, replace_branch=lambda it: self.grammar_of(it) if it in slots else it
        )

    def grammar_of(self, slot: Expr) -> Expr:
        if slot in self.slots.unique:
            return filled(slot, self._quoted)
        return self.offer(slot).grammar

    def texts_for(self, slot: Expr) -> list[str]:
        """What a slot is offered, as far as that can be listed."""
        if slot in self.slots.unique:
            return []
        offer = self.offer(slot)
        return offer.texts if isinstance(offer, ValueOffer) else []

    def as_shown(self, text: str) -> str:
        """A message as the model should see it. Quotes get their own line breaks back."""
        quotes = (it for it in self._offers.values() if isinstance(it, QuoteOffer))
        return unwrapped(text) if any(it.is_wider for it in quotes) else text

    def likely_conventions(self) -> list[str]:
        return likely_conventions(self._shown.text)

    def respeller(self) -> "Respeller":
        return Respeller(self)

    def offer(self, slot: Expr) -> Offer:
        if slot not in self._offers:
            self._offers[slot] = self._new_offer(slot)
        return self._offers[slot]

    def _new_offer(self, slot: Expr) -> Offer:
        bare = slot not in self.slots.in_sets
        if type(slot) is not Placeholder:
            assert type(slot) is Rule
            if slot.kind == "boolean":
                return AnswerOffer(slot)
            return ValueOffer(slot, self._shown, is_quoted=False, may_be_bare=bare)
        if isinstance(slot.wanted, Quotation):
            return QuoteOffer(slot.wanted, self._quoted)
        return ValueOffer(slot.wanted, self._quoted, is_quoted=True, may_be_bare=bare)


class _Filled(NamedTuple):
    """A slot, and the bytes that a thread takes to be in it."""

    slot: int
    start: int
    end: int


class _Thread(NamedTuple):
    """One way to read the text so far. Inside a slot, `state` is that after the slot's tag."""

    state: int
    filled: tuple[_Filled, ...] = ()
    slot: int | None = None
    slot_state: int = START
    slot_start: int = 0


class Respeller:
    """Follows one text in every way that fits, and settles a part once all ways agree on it."""

    def __init__(self, respelling: Respelling) -> None:
        self.parts: list[Part] = []
        self._slots = slots = respelling.slots
        self._respelling = respelling
        self._skeleton = Automaton(slots.skeleton)
        self._automaton = cache(lambda n: Automaton(lower(respelling.grammar_of(slots.nodes[n]))))
        self._known_entries: dict[int, list[tuple[int, int]]] = {}
        self._threads = [_Thread(START)]
        self._written = bytearray()
        self._settled = 0
        self._repeats: Counter[bytes] = Counter()

    def add(self, data: bytes) -> None:
        for byte in data:
            threads: dict[tuple[int, int | None, int], _Thread] = {}
            for thread in self._all_ways():
                if moved := self._moved(thread, bytes([byte])):
                    threads.setdefault((moved.state, moved.slot, moved.slot_state), moved)
            if self._threads and not threads:  # Ollama may write what the grammar refuses.
                self._settle(self._threads[0].filled, len(self._written))
            self._threads = list(threads.values())
            self._written.append(byte)
        self._settle_what_is_agreed()

    def finish(self) -> None:
        """A text that was cut keeps its last value as it was written."""
        ends = (
            it for it in self._all_ways() if it.slot is None and self._skeleton.accepts(it.state)
        )
        best = next(ends, self._threads[0] if self._threads else None)
        self._settle(best.filled if best else (), len(self._written))
        self._threads = []

    def _all_ways(self) -> Iterator[_Thread]:
        """The threads with the slots that they can leave or enter here, the likeliest first.

        A text that fits both a slot and a plain string is thus left as it is.
        """
        here = len(self._written)
        for thread in self._threads:
            yield thread
            if thread.slot is not None:
                if not self._automaton(thread.slot).accepts(thread.slot_state):
                    continue
                filled = (*thread.filled, _Filled(thread.slot, thread.slot_start, here))
                yield (thread := _Thread(thread.state, filled))
            for slot, state in self._entries(thread.state):
                yield _Thread(state, thread.filled, slot, START, here)

    def _moved(self, thread: _Thread, byte: bytes) -> _Thread | None:
        if thread.slot is None:
            state, length = self._skeleton.advance(thread.state, byte)
            return thread._replace(state=state) if length else None
        state, length = self._automaton(thread.slot).advance(thread.slot_state, byte)
        return thread._replace(slot_state=state) if length else None

    def _entries(self, state: int) -> list[tuple[int, int]]:
        """Each slot that can start in a state, with the state after it."""
        if state not in self._known_entries:
            self._known_entries[state] = list(self._find_entries(state))
        return self._known_entries[state]

    def _find_entries(self, state: int) -> Iterator[tuple[int, int]]:
        if not self._skeleton.advance(state, _TAG_START)[1]:
            return
        for slot, (node, tag) in enumerate(zip(self._slots.nodes, self._slots.tags, strict=True)):
            after, length = self._skeleton.advance(state, tag)
            if length == len(tag) and self._respelling.grammar_of(node) is not NOTHING:
                yield slot, after

    def _settle_what_is_agreed(self) -> None:
        threads = self._threads
        columns = zip(*(thread.filled for thread in threads), strict=False)
        agreed = tuple(column[0] for column in takewhile(lambda it: len(set(it)) == 1, columns))
        self._threads = [it._replace(filled=it.filled[len(agreed) :]) for it in threads]
        starts = [it.filled[0].start for it in self._threads if it.filled]
        starts += [it.slot_start for it in self._threads if it.slot is not None]
        self._settle(agreed, min(starts, default=len(self._written)))

    def _settle(self, filled: tuple[_Filled, ...], end: int) -> None:
        for slot, start, stop in filled:
            self._copy_up_to(start)
            written, node = bytes(self._written[start:stop]), self._slots.nodes[slot]
            self.parts.append(part := Part(written))
            if node not in self._slots.unique:
                offer = self._respelling.offer(node)
                part.meanings = offer.meanings(written.decode(), self._repeats[written])
                part.chance = SUREST_GUESS if part.meanings[0].is_correction else 1
                self._repeats[written] += 1
            self._settled = stop
        self._copy_up_to(end)

    def _copy_up_to(self, end: int) -> None:
        if end > self._settled:
            self.parts.append(Part(bytes(self._written[self._settled : end])))
            self._settled = end
