"""Checks a whole text against a grammar, with no vocabulary."""

from dataclasses import dataclass
from itertools import groupby
from threading import Lock

from llamarail._engine.automaton import START, Automaton
from llamarail._engine.lowering import lower
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import Expr

_CHUNK_LENGTH = 64
_CACHE_BYTES = 8 * 2**20
_MAX_LISTED = 12


@dataclass(frozen=True)
class Mismatch:
    position: int
    found: str
    expected: str

    def __str__(self) -> str:
        return f"at character {self.position}, expected {self.expected} but found {self.found}"


class Recognizer:
    def __init__(self, grammar: Expr) -> None:
        with bounded_work():
            self._program = lower(grammar)
        self._automaton = Automaton(self._program)
        self._cap = _CACHE_BYTES
        self._lock = Lock()

    def mismatch(self, text: str) -> Mismatch | None:
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, not {type(text).__name__}")
        with self._lock:
            state = START
            for start in range(0, len(text), _CHUNK_LENGTH):
                state = self._within_cap(state)
                data = text[start : start + _CHUNK_LENGTH].encode(errors="surrogatepass")
                after, read = self._automaton.advance(state, data)
                if read < len(data):
                    matched = data[:read].decode(errors="ignore")
                    state, _ = self._automaton.advance(state, matched.encode())
                    position = start + len(matched)
                    return Mismatch(position, repr(text[position]), self._expected(state))
                state = after
            if self._automaton.accepts(state):
                return None
            return Mismatch(len(text), "the end of the text", self._expected(state))

    def _within_cap(self, state: int) -> int:
        old = self._automaton
        if old.size <= self._cap:
            return state
        self._automaton = Automaton(self._program)
        state = self._automaton.adopt(old, state)
        # A deep stack is not copied again soon.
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
