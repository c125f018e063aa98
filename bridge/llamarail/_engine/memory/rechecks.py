"""Takes from a state's mask the tokens that write a repeat, or can only lead to one."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from itertools import compress, count, islice
from operator import ne
from typing import NamedTuple

import numpy as np

from llamarail._engine.automaton import Automaton
from llamarail._engine.masks import allowed_among
from llamarail._engine.memory.scanner import WHITESPACE
from llamarail._engine.memory.suspects import Suspects, Tokens
from llamarail._engine.memory.walker import (
    Cursor,
    ListedEndings,
    Scanners,
    Walker,
    is_at_risk,
    risky_bytes,
)
from llamarail._engine.program import Memory
from llamarail_jit.dfa import AT_ITEM_END, AT_KEY_END, Mask

_PLAIN_ASCII = re.compile(rb'[ !#-\[\]-~]*"')
_MAX_SEARCHED_STATES = 64


class Findings(NamedTuple):
    # Tokens that write a repeat or lead only to one, in groups that share a prefix.
    dead: list[Tokens]
    # Tokens in which a repeat ends some threads but not all.
    past_repeat: list[int]
    # Tokens that are allowed, and end at risk.
    at_risk: list[int]


class Rechecker:
    def __init__(
        self, walker: Walker, suspects: Suspects, memory: Memory, commas: "CommaFilter"
    ) -> None:
        self._commas = commas
        self._walker = walker
        self._suspects = suspects
        self._can_run_out = memory.can_run_out

    def narrow(self, cursor: Cursor, mask: Mask) -> Mask:
        """The state's `mask` without the tokens that the memory refuses. It is not changed."""
        scanners = cursor.scanners
        dead: list[Tokens] = []
        if self._can_run_out and len(scanners) == 1:
            doubtful = self._commas.doubtful(cursor.state, mask, scanners[0].in_string)
        elif self._can_run_out or len(scanners) > 1:
            doubtful = _allowed(mask, self._with_comma(scanners))
        else:
            doubtful = self._tokens_starting_used_keys(scanners, mask)
        if is_at_risk(scanners):
            if (closing := self._tokens_closing_rivals(cursor)) is None:
                dead, past_repeat, _ = self._follow_rivals(cursor)
                doubtful += past_repeat
            else:
                doubtful += closing
        if doubtful and (refused := self._refused(cursor, mask, doubtful)):
            dead.append(np.array(refused))
        if not dead:
            return mask
        mask, tokens = mask.copy(), np.concatenate(dead)
        np.bitwise_and.at(mask, tokens >> 5, ~(1 << (tokens & 31)).astype(np.uint32))
        return mask

    def maybe_at_risk(self, cursor: Cursor, mask: Mask) -> list[int]:
        """A superset of the mask's tokens that end at risk or write a repeat."""
        found = []
        if is_at_risk(cursor.scanners):
            _, past_repeat, at_risk = self._follow_rivals(cursor)
            found = past_repeat + at_risk
        tokens = np.append(self._with_comma(cursor.scanners), np.array(found, np.intp))
        return _allowed(mask, np.unique(tokens))

    def _refused(self, cursor: Cursor, mask: Mask, tokens: list[int]) -> list[int]:
        """Those of the tokens that the mask allows and the memory does not."""
        walker, suspects = self._walker, self._suspects
        alike = defaultdict(list)
        for token in tokens:
            if mask.item(token >> 5) >> (token & 31) & 1:
                alike[suspects.stem(token)].append(token)
        return [
            token
            for piece, group in alike.items()
            if not walker.step(cursor, piece)
            for token in group
        ]

    def _with_comma(self, scanners: Scanners) -> Tokens:
        if not scanners:
            return self._suspects.past_first_value
        if all(scanner.in_string for scanner in scanners):
            return self._suspects.with_comma_after_string
        return self._suspects.with_comma

    def _tokens_starting_used_keys(self, scanners: Scanners, mask: Mask) -> list[int]:
        """The tokens to recheck where keys cannot run out: those that may start a used one."""
        suspects = self._suspects
        found = _allowed(mask, suspects.into_second_key) if suspects.into_second_key.size else []
        for scanner in scanners:
            # No token closes more levels than it has bytes.
            for level in islice(scanner.level.outwards(), self._walker.automaton.lookahead):
                for keys in level.seen.parts if level.seen else ():
                    found += suspects.opening_any_of(keys)
        return found

    def _tokens_closing_rivals(self, cursor: Cursor) -> list[int] | None:
        """The tokens that could reach a rival's closing quote.

        This is a short cut for the usual case, in which the string can still differ at any earlier
        byte. In any other case it returns None, and `_follow_rivals` must do the work.
        """
        scanner, *others = cursor.scanners
        if others or not scanner.is_between_characters:
            return None if others or scanner.in_string or self._can_run_out else []
        suffixes, suspects = scanner.rival_suffixes(), self._suspects
        found = [token for suffix in suffixes for token in suspects.closing.get(suffix, ())]
        if self._takes_any_spelling(cursor.state, max(map(len, suffixes)) + 1):
            return found
        room = self._walker.automaton.room(cursor.state)
        for suffix in suffixes:
            has_room = len(suffix) < room - 1 and _PLAIN_ASCII.fullmatch(suffix)
            if not (has_room or self._walker.step(cursor, suffix[:-1])):
                return None
        for start, tokens in suspects.respelling.items():
            if not start or any(suffix.startswith(start) for suffix in suffixes):
                found += tokens
        return found

    def _takes_any_spelling(self, state: int, room: int) -> bool:
        r"""Whether an unconstrained string is open, with space for over `room` characters.

        Only such a string accepts the escape `\/`, so that serves as the test.
        """
        automaton = self._walker.automaton
        after, read = automaton.advance(state, rb"\/")
        return read == 2 and automaton.room(after) > room

    def _is_gap(self, before: Cursor, after: Cursor) -> bool:
        """Whether white space has changed nothing, so that more of it cannot either."""
        if before.scanners != after.scanners or any(it.in_string for it in after.scanners):
            return False
        old, new = (self._walker.visible_moves(it.state) for it in (before, after))
        return old == new

    def _follow_listed(self, written: bytes, endings: ListedEndings, findings: Findings) -> None:
        """A token is dead from where it follows a used string and no unused one."""
        unused, suspects = sorted(endings.unused), self._suspects
        for ending in endings.used:
            at = bisect_left(unused, ending)
            neighbours = unused[max(at - 1, 0) : at + 1]
            shared = max((_shared_length(ending, it) for it in neighbours), default=0)
            findings.dead.append(suspects.starting_with(written + ending[: shared + 1]))
            for length in range(1, shared + 1):
                findings.at_risk.extend(suspects.equal_to(written + ending[:length]))

    def _follow_rivals(self, start: Cursor) -> Findings:
        """Walk the tokens byte by byte, for as long as they stay at risk."""
        walker, suspects, findings = self._walker, self._suspects, Findings([], [], [])
        # Each cursor, with the state that its text leads to if repeats are ignored.
        pending = [(start, start.state)]
        for cursor, state in pending:
            written = cursor.text[len(start.text) :]
            if cursor.state == state and (endings := walker.listed_endings(cursor)):
                self._follow_listed(written, endings, findings)
                continue
            risky = risky_bytes(cursor.scanners) if cursor.state == state else None
            moves = walker.automaton.moves(state)
            for byte, tokens in suspects.branches(written).items():
                if byte not in moves or (risky is not None and byte not in risky):
                    continue
                prefix = written + bytes([byte])
                after = walker.advance(cursor, prefix[-1:])
                if after and not is_at_risk(after.scanners):
                    if after.state != moves[byte]:
                        findings.past_repeat.extend(tokens.tolist())
                elif after and suspects.only_add_blanks(prefix) and self._is_gap(cursor, after):
                    findings.at_risk.extend(tokens.tolist())
                elif after and walker.can_leave_risk(after):
                    pending.append((after, moves[byte]))
                    findings.at_risk.extend(suspects.equal_to(prefix))
                else:
                    findings.dead.append(tokens)
        return findings


class CommaFilter:
    """Finds, from the DFA alone, the tokens with a comma that are safe whatever has been written.

    In an array of unique strings, `",` is always fine: what follows can be a string that nobody has
    used. In an array of unique booleans, `true,` may be a dead end. Only that needs a recheck.
    """

    def __init__(self, automaton: Automaton, suspects: Suspects) -> None:
        # The bytes that cached answers have taken since the epoch last charged for them.
        self.growth = 0
        self._automaton = automaton
        self._suspects = suspects
        self._doubtful: dict[tuple[int, bool], Tokens] = {}
        self._roomy: dict[int, bool] = {}

    def doubtful(self, state: int, mask: Mask, in_string: bool) -> list[int]:
        """The tokens of a state's mask whose comma could lead to a repeat."""
        automaton, suspects = self._automaton, self._suspects
        key = automaton.view(state), in_string
        if (found := self._doubtful.get(key)) is None:

            @cache
            def is_safe(piece: bytes) -> bool:
                head, comma, tail = piece.partition(b",")
                if not comma or b"e-" in head.lower():  # `7e-999` rounds to 0, perhaps a repeat.
                    return False
                after = self._advance_within_value(automaton.advance(state, head)[0], comma + tail)
                if after is not None and after not in self._roomy:
                    self._roomy[after] = self._leads_to_room(after)
                return after is not None and self._roomy[after]

            tokens = suspects.with_comma_after_string if in_string else suspects.with_comma
            unsafe = [it for it in _allowed(mask, tokens) if not is_safe(suspects.stem(it))]
            found = self._doubtful[key] = np.array(unsafe, np.intp)
            self.growth += sys.getsizeof(found)
        listed: list[int] = found.tolist()
        return listed

    def _advance_within_value(self, state: int, data: bytes) -> int | None:
        """The state after `data`, or None if it is refused or a distinct value ends in it."""
        while data:
            state, read, events = self._automaton.advance_to_event(state, data)
            if events & (AT_ITEM_END | AT_KEY_END) or not read:
                return None
            data = data[read:]
        return state

    def _leads_to_room(self, start: int) -> bool:
        """Whether a string with room can be reached before any distinct value ends."""
        states = [start]
        for state in islice(states, _MAX_SEARCHED_STATES):
            if self._automaton.has_room_to_differ(state):
                return True
            moves = self._automaton.moves(state)
            visible = [byte for byte in moves if byte not in WHITESPACE] or moves
            for target, byte in {moves[byte]: byte for byte in visible}.items():
                if target not in states and self._advance_within_value(state, bytes([byte])):
                    states.append(target)
        return False


def _shared_length(ending: bytes, other: bytes) -> int:
    """Each has one quote, at its end, so neither starts with the other."""
    return next(compress(count(), map(ne, ending, other)))


def _allowed(mask: Mask, tokens: Tokens) -> list[int]:
    allowed: list[int] = allowed_among(mask, tokens).tolist()
    return allowed
