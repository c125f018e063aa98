"""`Walker`: reads text with the DFA and the memory together."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import chain
from typing import NamedTuple

from llamarail._engine.automaton import Automaton
from llamarail._engine.memory.scanner import WHITESPACE, Level, Scanner
from llamarail._engine.memory.values import Seen, respell
from llamarail._grammar.limits import LimitError
from llamarail_jit.dfa import AT_ITEM_END, AT_ITEM_START, AT_KEY_END

MAX_SEARCH_CURSORS = 100_000
# The key that a text ends with. Its opening quote is the last one that follows no backslash.
_LAST_STRING = re.compile(rb'.*[^\\]"(.*)"', re.DOTALL)

# There is none until a value must be remembered. There are two only where threads disagree on what
# is inside a string, as when free text with quotes in it may or may not have given way to JSON.
Scanners = tuple[Scanner, ...]


class Cursor(NamedTuple):
    state: int
    scanners: Scanners = ()
    # What the walker has read to get here.
    text: bytes = b""

    @property
    def signature(self) -> Hashable:
        return self.state, *(scanner.signature() for scanner in self.scanners)


class ListedEndings(NamedTuple):
    """The ways to finish a string, each with its closing quote."""

    used: set[bytes]
    unused: set[bytes]


def scan(scanners: Scanners, data: bytes) -> Scanners:
    found: Scanners = ()
    for scanner in scanners:
        if after := scanner.read(data):
            found += (after,)
    return found


def is_at_risk(scanners: Scanners) -> bool:
    for scanner in scanners:  # noqa: SIM110 (this runs for each token, and a loop is faster)
        if scanner.is_at_risk:
            return True
    return False


def risky_bytes(scanners: Scanners) -> set[int] | None:
    """The next bytes that can keep a cursor at risk, or None for any."""
    return scanners[0].risky_bytes() if len(scanners) == 1 else None


class Walker:
    """`earlier` gives the text that came before the walk, in pieces, from the last to the first."""

    def __init__(self, automaton: Automaton, earlier: Callable[[], Iterable[bytes]]) -> None:
        self.automaton = automaton
        # Whether an answer has depended on `earlier`, and so not on its cursor alone.
        self.has_looked_back = False
        self._earlier = earlier

    def advance(self, cursor: Cursor, data: bytes) -> Cursor | None:
        """The cursor after more text, or None if no thread is left. It may be a dead end."""
        automaton = self.automaton
        state, scanners, text = cursor
        while data:
            state, read, events = automaton.advance_to_event(state, data)
            if not read:
                return None
            part, data = data[:read], data[read:]
            scanners, text = scan(scanners, part), text + part
            if events:
                scanners, is_repeat = self._remember(scanners, events, text)
                if is_repeat:
                    state = automaton.after_repeat(state)
                    if automaton.is_stuck(state):
                        return None
        return Cursor(state, scanners, text)

    def step(self, cursor: Cursor, data: bytes) -> Cursor | None:
        """The same, but None for a dead end too."""
        after = self.advance(cursor, data)
        is_dead_end = after and is_at_risk(after.scanners) and not self.can_leave_risk(after)
        return None if is_dead_end else after

    def can_leave_risk(self, start: Cursor) -> bool:
        """Whether some text leads out of risk.

        The search is small, as it goes on only along the spellings of a rival.
        """
        automaton, pending = self.automaton, [start]
        visited: set[Hashable] = set()
        while pending:
            cursor = pending.pop()
            if automaton.has_room_to_differ(cursor.state):
                return True
            if endings := self.listed_endings(cursor):
                if endings.unused:
                    return True
                continue
            risky, next_bytes = risky_bytes(cursor.scanners), self.next_bytes(cursor)
            if automaton.accepts(cursor.state) or (risky and not risky.issuperset(next_bytes)):
                return True
            at_risk = []
            for byte in sorted(next_bytes, reverse=True):  # A closing bracket is the best guess.
                if after := self.advance(cursor, bytes([byte])):
                    if not is_at_risk(after.scanners):
                        return True
                    if is_new(after, visited):
                        at_risk.append(after)
            pending += reversed(at_risk)
        return False

    def listed_endings(self, cursor: Cursor) -> ListedEndings | None:
        """For an item that is one of some listed strings, and is a dead end if it repeats."""
        automaton, (scanner, *others) = self.automaton, cursor.scanners
        level = scanner.level
        if others or level.is_object or level.is_compared or not scanner.is_between_characters:
            return None
        if not (endings := automaton.string_endings(cursor.state)):
            return None
        used = endings.intersection(scanner.rival_suffixes())
        for state, _, events in {automaton.advance_to_event(cursor.state, it) for it in used}:
            if not (events & AT_ITEM_END and automaton.is_stuck(automaton.after_repeat(state))):
                return None
        return ListedEndings(used, endings - used)

    def next_bytes(self, cursor: Cursor) -> Collection[int]:
        """The bytes that the DFA can read, without whitespace that changes no value."""
        if any(scanner.in_string for scanner in cursor.scanners):
            return self.automaton.moves(cursor.state)
        return self.visible_moves(cursor.state) or self.automaton.moves(cursor.state)

    def visible_moves(self, state: int) -> dict[int, int]:
        moves = self.automaton.moves(state)
        return {byte: to for byte, to in moves.items() if byte not in WHITESPACE}

    def _remember(self, scanners: Scanners, events: int, text: bytes) -> tuple[Scanners, bool]:
        """The scanners after a state's events, and whether a repeat has just ended."""
        others = tuple([scanner for scanner in scanners if scanner.in_string])
        scanner = next((scanner for scanner in scanners if not scanner.in_string), None)
        if scanner and events & AT_ITEM_END:
            return scanners, scanner.ends_in_repeat
        level = scanner.level if scanner else Level(None, is_object=bool(events & AT_KEY_END))
        if events & AT_KEY_END:
            # Most objects never have a free key, so nothing follows their keys until one ends.
            key = level.place if type(level.place) is bytes else self._last_string(text)
            seen = level.seen or Seen()
            if key in seen:
                return scanners, True
            return (*others, Scanner(level.with_seen(seen.plus(key), key))), False
        if events & AT_ITEM_START and level.seen is None:
            return (*others, Scanner(level.with_seen(Seen(), 0))), False
        return scanners, False

    def _last_string(self, text: bytes) -> bytes:
        self.has_looked_back, tail = True, b""
        for piece in chain([text], self._earlier()):
            tail = piece + tail
            if b'"' in tail[: len(piece) + 1] and (found := _LAST_STRING.fullmatch(tail)):
                return respell(found[1])[0] + b'"'
        raise AssertionError("a key has ended that never started")


def is_new(cursor: Cursor, visited: set[Hashable]) -> bool:
    """Add a cursor to those that a search has visited, and say whether it was missing."""
    before = len(visited)
    if before == MAX_SEARCH_CURSORS:
        raise LimitError.past(MAX_SEARCH_CURSORS, "steps to find an unused value")
    visited.add(cursor.signature)
    return len(visited) > before
