"""Checks a whole text against a grammar, with no vocabulary."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from threading import Lock

from llamarail._engine.automaton import START, Automaton
from llamarail._engine.lowering import lower
from llamarail._engine.memory.walker import Cursor, Walker
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import Expr

_CHUNK_LENGTH = 256
# Texts up to this length all use one automaton.
_SHORT_TEXT = 1024
_REPEAT = "a repeat"
_NO_REPEAT = "a new item or key (for uniqueItems or minProperties)"
_CACHE_BYTES = 8 * 2**20
_MAX_LISTED = 12


@dataclass(frozen=True)
class Mismatch:
    position: int
    found: str
    expected: str

    @property
    def is_repeat(self) -> bool:
        return self.found == _REPEAT

    def __str__(self) -> str:
        return f"at character {self.position}, expected {self.expected} but found {self.found}"


class Recognizer:
    def __init__(self, grammar: Expr) -> None:
        with bounded_work():
            self._whole_program = lower(grammar)
        self._maximums = sorted({loop.first_high for loop in self._whole_program.counters})
        self._reachable_maximums = -1
        self._lock = Lock()

    def mismatch(self, text: str) -> Mismatch | None:
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, not {type(text).__name__}")

        def chunk_at(start: int) -> bytes:
            return text[start : start + _CHUNK_LENGTH].encode(errors="surrogatepass")

        def earlier() -> Iterable[bytes]:
            return map(chunk_at, reversed(range(0, start, _CHUNK_LENGTH)))

        with self._lock, bounded_work():  # Comparing two items recurses as deep as they nest.
            self._prepare_for(len(text))
            cursor = Cursor(START)
            for start in range(0, len(text), _CHUNK_LENGTH):
                cursor = Cursor(self._within_cap(cursor.state), cursor.scanners)
                walker = Walker(self._automaton, earlier)
                if not (after := walker.advance(cursor, chunk_at(start))):
                    return self._locate(walker, cursor, text, start)
                cursor = after
            if self._automaton.accepts(cursor.state):
                return None
            return Mismatch(len(text), "the end of the text", self._expected(cursor.state))

    def _prepare_for(self, length: int) -> None:
        """Do not count towards a maximum that the text cannot reach, as each count is a state."""
        reachable = bisect_left(self._maximums, max(length, _SHORT_TEXT))
        if reachable != self._reachable_maximums:
            self._reachable_maximums = reachable
            self._program = self._whole_program.for_texts_up_to(max(length, _SHORT_TEXT))
            self._automaton = Automaton(self._program)
            self._cap = _CACHE_BYTES

    def _locate(self, walker: Walker, cursor: Cursor, text: str, position: int) -> Mismatch:
        """The first character from `position` on that cannot be read."""
        while True:
            data = text[position].encode(errors="surrogatepass")
            if not (after := walker.advance(cursor, data)):
                break
            cursor, position = after, position + 1
        _, read = self._automaton.advance(cursor.state, data)
        if read == len(data) or self._automaton.follows_repeat(cursor.state):
            return Mismatch(position, _REPEAT, _NO_REPEAT)
        return Mismatch(position, repr(text[position]), self._expected(cursor.state))

    def _within_cap(self, state: int) -> int:
        """The same state, copied into a new automaton if the present one has grown too large."""
        old = self._automaton
        if old.size <= self._cap:
            return state
        self._automaton = Automaton(self._program)
        state = self._automaton.adopt(old, state)
        # A deep stack may fill the cap by itself, and would then be copied for every chunk.
        self._cap = max(_CACHE_BYTES, 4 * self._automaton.size)
        return state

    def _expected(self, state: int) -> str:
        following = self._automaton.moves(state)
        ascii_bytes = [byte for byte in following if byte < 0x80]
        options = []
        for _, pairs in groupby(enumerate(ascii_bytes), lambda pair: pair[1] - pair[0]):
            run = [repr(chr(byte)) for _, byte in pairs]
            options += run if len(run) < 3 else [f"{run[0]} to {run[-1]}"]
        if len(options) > _MAX_LISTED:
            options[_MAX_LISTED:] = ["others"]
        if len(ascii_bytes) < len(following):
            options.append(self._non_ascii({b: s for b, s in following.items() if b >= 0x80}))
        if self._automaton.accepts(state):
            options.append("the end of the text")
        return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))

    def _non_ascii(self, moves: dict[int, int]) -> str:
        """The one character that these moves start, or a phrase if there are several."""
        character = b""
        while len(moves) == 1:
            ((byte, state),) = moves.items()
            character += bytes([byte])
            if decoded := character.decode(errors="ignore"):
                return repr(decoded)
            moves = self._automaton.moves(state)
        return "certain characters outside ASCII"
