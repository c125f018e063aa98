"""Bytes, which JSON holds as text, as hex or as Base64."""

from collections.abc import Collection, Iterator
from functools import cache
from string import ascii_lowercase, ascii_uppercase, digits

from llamarail._grammar import charset
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import words
from llamarail._pydantic.forms import language, string_in
from llamarail._pydantic.sites import Core, Site
from llamarail._pydantic.strings import ASCII, patterns
from llamarail._schema.languages import Language
from llamarail._schema.shapes import Form

# The last two letters of each Base64 alphabet, by Pydantic's name for it.
ALPHABETS = {"base64": "+/", "base64url": "-_"}

_ByteRange = tuple[int, int]
_CONTINUATION: _ByteRange = (0x80, 0xBF)
# The bytes that each UTF-8 lead byte needs after it.
_SEQUENCES: dict[_ByteRange, tuple[_ByteRange, ...]] = {
    (0x00, 0x7F): (),
    (0xC2, 0xDF): (_CONTINUATION,),
    (0xE0, 0xE0): ((0xA0, 0xBF), _CONTINUATION),
    (0xE1, 0xEC): (_CONTINUATION, _CONTINUATION),
    (0xED, 0xED): ((0x80, 0x9F), _CONTINUATION),
    (0xEE, 0xEF): (_CONTINUATION, _CONTINUATION),
    (0xF0, 0xF0): ((0x90, 0xBF), _CONTINUATION, _CONTINUATION),
    (0xF1, 0xF3): (_CONTINUATION, _CONTINUATION, _CONTINUATION),
    (0xF4, 0xF4): ((0x80, 0x8F), _CONTINUATION, _CONTINUATION),
}
# The state of a DFA over the decoded bytes, and the count and value of the bits left over.
_Position = tuple[int, int, int]
# After the first `=` of two, and after the last `=`.
_HALF_PADDED: _Position = (0, -1, 0)
_PADDED: _Position = (0, -2, 0)


def binary(schema: Core, site: Site) -> Form:
    limits = site.limits.plus(schema)
    low, high = limits.lengths
    # What a later step asks of the bytes, once they have been read from the string.
    contents = [*limits.all("language"), *patterns({}, site)]
    encoding = site.config.get("val_json_bytes")
    if encoding not in ("base64", "hex"):
        # The limit counts bytes, which are the characters only in ASCII.
        if high is not None and not limits.all("language"):
            contents.append(language("ascii", ASCII))
        return string_in(*contents, low=low, high=high)
    if limits.needs_text:
        contents.append(language("ascii", ASCII))
    if encoding == "hex":
        pairs = f"(?:[0-9a-fA-F]{{2}}){{{low},{'' if high is None else high}}}"
        return string_in(language("hex", pairs), *map(_as_hex, contents))
    letters = ALPHABETS["base64url"]
    encodings = (_as_base64(letters, _ascii_moves(each), each.dfa.finals) for each in contents)
    return string_in(base64_bytes(letters, low, high), *encodings)


def base64_bytes(extra_letters: str, low: int, high: int | None) -> Language:
    """The padded encodings of `low` to `high` bytes, with no stray bits in the last letter."""
    letter = f"[{extra_letters}A-Za-z0-9]"
    endings = ("", f"{letter}[AQgw]==", f"{letter}{{2}}[AEIMQUYcgkosw048]=")
    by_groups: dict[str, list[str]] = {}
    for size, ending in enumerate(endings):
        fewest, most = max(-((size - low) // 3), 0), None if high is None else (high - size) // 3
        if most is None or fewest <= most:
            by_groups.setdefault(f"{fewest},{'' if most is None else most}", []).append(ending)
    options = [f"(?:{letter}{{4}}){{{n}}}(?:{'|'.join(ends)})" for n, ends in by_groups.items()]
    return language("base64", "|".join(options) or r"[^\s\S]")


@cache
def base64_text(extra_letters: str) -> Language:
    """The encodings of well-formed UTF-8."""

    def moves(needed: tuple[_ByteRange, ...]) -> Iterator[tuple[int, tuple[_ByteRange, ...]]]:
        for (first, last), then in ({needed[0]: needed[1:]} if needed else _SEQUENCES).items():
            yield from ((byte, then) for byte in range(first, last + 1))

    start: tuple[_ByteRange, ...] = ()
    _, edges = explore(start, moves)
    return _as_base64(extra_letters, list(map(dict, edges)), {0})


def _ascii_moves(texts: Language) -> list[dict[int, int]]:
    """For each state of a language's DFA, where each ASCII byte leads."""
    return [
        {
            byte: target
            for ranges, target in texts.dfa.edges(state)
            for first, last in ranges
            for byte in range(first, min(last, 0x7F) + 1)
        }
        for state in range(len(texts.dfa.rows))
    ]


def _as_hex(texts: Language) -> Language:
    """The encodings of a language's ASCII members."""
    edges = [
        [(words([f"{byte:02x}", f"{byte:02X}"]), target) for byte, target in row.items()]
        for row in _ascii_moves(texts)
    ]
    return Language("hex-text", machine(edges, texts.dfa.finals))


def _as_base64(extra_letters: str, rows: list[dict[int, int]], ends: Collection[int]) -> Language:
    """The encodings of what a DFA over bytes accepts."""
    letters = ascii_uppercase + ascii_lowercase + digits + extra_letters + "="
    padding = letters.index("=")

    def moves(position: _Position) -> Iterator[tuple[int, _Position]]:
        state, count, bits = position
        if position == _HALF_PADDED:
            yield padding, _PADDED
        if position in (_HALF_PADDED, _PADDED):
            return
        if count in (2, 4) and state in ends and not bits:
            yield padding, _PADDED if count == 2 else _HALF_PADDED
        for value in range(padding):
            if count == 0:
                yield value, (state, 6, value)
                continue
            byte, left = divmod(bits << 6 | value, 1 << count - 2)
            if byte in rows[state]:
                yield value, (rows[state][byte], count - 2, left)

    positions, edges = explore((0, 0, 0), moves)
    finals = [
        number
        for number, position in enumerate(positions)
        if position == _PADDED or (position[0] in ends and position[1] == 0)
    ]
    classes = [*map(charset.of, letters), charset.complement(charset.of(letters))]
    return Language("base64-text", Dfa.minimal(classes, edges, finals).to_expr())
