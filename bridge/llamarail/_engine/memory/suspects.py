"""The few tokens of a vocabulary that could write a repeat, by the way in which they could."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from llamarail._engine.memory.scanner import WHITESPACE
from llamarail._engine.memory.values import STRING_BODY, Value, end_of, respell

Tokens = NDArray[np.intp]

_SPECIAL = re.compile(rb'[,"\\-]')
_OPENING_QUOTE = re.compile(rb'(?:^|,)[ \t\n\r]*"')
_LINE_END = re.compile(rb"(.*,) *[\t\n\r][ \t\n\r]*", re.DOTALL)
_OTHER_SPELLING = re.compile(rb"\\(?:u.|/)")
# The one way to a repeat without a comma: `7` is not at risk of being 0, but `7e-999` rounds to it.
_UNDERFLOW = rb"(?:^|\d)[eE]-"


class Suspects:
    """Lists the tokens by what they hold.

    Most lists need a comma: a cursor that is not at risk gets there by starting another member.
    """

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.pieces = pieces
        special = {token: piece for token, piece in enumerate(pieces) if _SPECIAL.search(piece)}

        def matching(pattern: bytes) -> Tokens:
            search = re.compile(pattern, re.DOTALL).search
            return np.array([token for token, piece in special.items() if search(piece)], np.intp)

        self.with_comma = matching(b",|" + _UNDERFLOW)
        self.with_comma_after_string = matching(rb'".*(?:,|%b)' % _UNDERFLOW)
        # With nothing remembered yet, a token must also end a first value itself.
        self.past_first_value = matching(rb'(?:\[\s*[^\s\]]|".*:).*,')
        self.into_second_key = matching(rb'".*:.*,\s*".')

        self._stems = {
            token: found[1] for token, it in special.items() if (found := _LINE_END.fullmatch(it))
        }

        # Tokens by the text that they write into a string, spelled as in a `Value`:
        #   closing     they end a string that is already open
        #   respelling  they go on with one, and hold an escape that `json.dumps` may not write
        #   _opening    they open one, at their start or after a comma
        self.closing: dict[bytes, list[int]] = defaultdict(list)
        self.respelling: dict[bytes, list[int]] = defaultdict(list)
        self._opening: dict[bytes, list[int]] = defaultdict(list)
        for token, piece in special.items():
            text, is_closed = _string_at(piece, 0)
            if is_closed:
                self.closing[text].append(token)
            elif _OTHER_SPELLING.search(piece):
                self.respelling[text].append(token)
            for quote in _OPENING_QUOTE.finditer(piece):
                text, _ = _string_at(piece, quote.end())
                if text or _OTHER_SPELLING.match(piece, quote.end()):
                    self._opening[text].append(token)
        self._longest_opening = max(map(len, self._opening), default=0)
        self.branches = lru_cache(maxsize=2048)(self._branches)
        self.only_add_blanks = lru_cache(maxsize=2048)(self._only_add_blanks)
        self.opening_any_of = lru_cache(maxsize=256)(self._opening_any_of)

    def stem(self, token: int) -> bytes:
        """A token without the line break after its last comma, which changes no value."""
        return self._stems.get(token) or self.pieces[token]

    def _branches(self, prefix: bytes) -> dict[int, Tokens]:
        """The tokens that go on after a prefix, by their next byte."""
        (tokens, pieces), size = self._sorted, len(prefix) + 1
        found, start = {}, bisect_right(pieces, prefix)
        while start < len(pieces) and pieces[start].startswith(prefix):
            longer = pieces[start][:size]
            end = bisect_right(pieces, longer, start, key=lambda piece: piece[:size])
            found[longer[-1]], start = tokens[start:end], end
        return found

    def starting_with(self, prefix: bytes) -> Tokens:
        tokens, pieces = self._sorted
        return tokens[bisect_left(pieces, prefix) : bisect_left(pieces, prefix + b"\xff\xff")]

    def _only_add_blanks(self, prefix: bytes) -> bool:
        """Whether each token that starts so has only white space from the prefix's last byte on."""
        rests = (self.pieces[token][len(prefix) - 1 :] for token in self.starting_with(prefix))
        return not any(rest.strip(WHITESPACE) for rest in rests)

    def equal_to(self, piece: bytes) -> list[int]:
        tokens, pieces = self._sorted
        return [*map(int, tokens[bisect_left(pieces, piece) : bisect_right(pieces, piece)])]

    def _opening_any_of(self, keys: frozenset[Value]) -> list[int]:
        """The tokens that open a string, and write one of these keys or the start of one."""
        starts = {
            key[:length]
            for key in keys
            if type(key) is bytes
            for length in range(min(len(key), self._longest_opening) + 1)
        }
        return [token for start in self._opening.keys() & starts for token in self._opening[start]]

    @cached_property
    def _sorted(self) -> tuple[Tokens, list[bytes]]:
        order = sorted(range(len(self.pieces)), key=self.pieces.__getitem__)
        return np.array(order, np.intp), [self.pieces[token] for token in order]


def _string_at(piece: bytes, start: int) -> tuple[bytes, bool]:
    """The whole characters of a string from `start` on, and whether its closing quote is there."""
    end = end_of(STRING_BODY, piece, start)
    is_closed = piece[end : end + 1] == b'"'
    return respell(piece[start:end])[0] + b'"' * is_closed, is_closed
