"""Finds, from the DFA alone, the tokens with a comma that are safe whatever has been written.

In an array of unique strings, `",` is always fine: what follows can be a string that nobody has
used. In an array of unique booleans, `true,` may be a dead end. Only the second needs a recheck.
"""

import sys
from functools import cache
from itertools import islice

import numpy as np

from llamarail._engine.automaton import Automaton
from llamarail._engine.memory.scanner import WHITESPACE
from llamarail._engine.memory.suspects import Suspects, Tokens, allowed_among
from llamarail_jit.dfa import AT_ITEM_END, AT_KEY_END, Mask

_MAX_SEARCHED_STATES = 64


class CommaFilter:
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
        key = automaton.view(state) if automaton.clamps_counts else state, in_string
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
            unsafe = [it for it in allowed_among(mask, tokens) if not is_safe(suspects.stem(it))]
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
