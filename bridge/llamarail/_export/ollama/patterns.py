"""Writes a regular grammar as a `pattern` that Ollama enforces and survives.

Ollama copies a pattern into GBNF almost as it stands, and applies it to the raw JSON text. So a
pattern here holds only plain groups, greedy repeats and positive classes, with JSON's escapes
spelled out. Anything else can crash the server.
"""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from llamarail._errors import ConstraintError
from llamarail._export.gbnf.factoring import factored
from llamarail._export.gbnf.lowering import lower
from llamarail._export.gbnf.portability import split_long_counts
from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    atom_of,
    callees,
    reachable,
)
from llamarail._export.gbnf.writer import count_suffix, hex_escape
from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.graphs import Row, cycles, eliminate_states
from llamarail._grammar.memoryless import without_memory
from llamarail._grammar.nodes import Expr
from llamarail._grammar.rewrite import trim, without_spans
from llamarail._schema.spelling import spell

MAX_PATTERN_LENGTH = 200_000
_MAX_GROUP_DEPTH = 100
# A factored pattern is faster to match, but can be much longer. Below this length it is taken
# without comparing it with the unfactored one.
_SHORT_PATTERN = 4_000


class Unsendable(ConstraintError):
    """A language cannot be written as a pattern for Ollama."""


class _Regex(NamedTuple):
    """A sequence: it needs brackets before a count, unless it `is_atom`."""

    text: str
    is_atom: bool = False
    depth: int = 0


_EMPTY = _Regex("")


def ollama_pattern(grammar: Expr) -> str:
    """The pattern of the JSON strings that decode to a text of the grammar."""
    return spelled_pattern(trim(without_spans(without_memory(grammar)), spell))


def spelled_pattern(grammar: Expr) -> str:
    """The same for a grammar that already holds JSON's escapes."""
    written = []
    for is_factored in (True, False):
        root = factored(lower(grammar))[0] if is_factored else lower(grammar, disambiguate=False)
        split_long_counts(root)
        try:
            written.append(_Writer(root).regex.text)
        except Unsendable:
            if not is_factored and not written:
                raise
        if written and len(written[0]) < _SHORT_PATTERN:
            break
    fast, unfactored = written[0], written[-1]
    return f"^({fast if len(fast) <= 4 * len(unfactored) else unfactored})$"


class _Writer:
    def __init__(self, root: Production) -> None:
        self._done: dict[Production, _Regex] = {}
        self._class = cache(_raw_class)
        cycle_of = {p: cycle for cycle in cycles([root], callees) for p in cycle}
        self._cycle_rows: dict[Production, Row[Production, _Regex]] = {}
        for production in reachable(root):
            if production not in cycle_of:
                self._done[production] = _either([*map(self._sequence, production.options)])
            elif production is cycle_of[production][-1]:  # By now, all that it calls is written.
                self._eliminate(cycle_of[production])
        self.regex = self._item(root)

    def _eliminate(self, cycle: list[Production]) -> None:
        """Solve productions that end in calls to each other, by state elimination."""
        members = set(cycle)
        rows = {production: self._row(production, members) for production in cycle}
        callers = Counter(callee for row in rows.values() for callee in row)
        # Those with the fewest paths through them go first, which keeps the pattern short.
        *others, entry = cycle
        others.sort(key=lambda state: callers[state] * len(rows[state]))
        rows = {state: rows[state] for state in (*others, entry)}
        eliminate_states(
            rows,
            star=lambda loop: _repeated(loop, 0, None),
            then=lambda first, second: _then([first, second]),
            either=lambda _, options: _either(options),
        )
        self._cycle_rows |= rows

    def _row(self, source: Production, cycle: set[Production]) -> Row[Production, _Regex]:
        by_target: dict[Production | None, list[_Regex]] = defaultdict(list)
        for option in source.options:
            last = option[-1] if option else None
            target = last if isinstance(last, Production) and last in cycle else None
            before = option[:-1] if target else option
            if any(atom_of(item) in cycle for item in before):
                raise Unsendable(f"rule {source.name!r} is recursive, which a pattern cannot be")
            by_target[target].append(self._sequence(before))
        return {target: _either(texts) for target, texts in by_target.items()}

    def _sequence(self, option: Option) -> _Regex:
        return _then([self._item(item) for item in option])

    def _item(self, item: Item) -> _Regex:
        if isinstance(item, Loop):
            return _repeated(self._item(item.body), item.min, item.max)
        if isinstance(item, str):
            return _raw_text(item)
        if not isinstance(item, Production):
            return self._class(item.ranges)
        if item not in self._done:  # Only the members of a cycle that are called from outside it.
            row = self._cycle_rows[item]
            self._done[item] = _either(
                [_then([text, self._item(to) if to else _EMPTY]) for to, text in row.items()]
            )
        return self._done[item]


def _checked(regex: _Regex) -> _Regex:
    if len(regex.text) > MAX_PATTERN_LENGTH:
        raise Unsendable(f"its pattern passes the limit of {MAX_PATTERN_LENGTH:,} characters")
    if regex.depth > _MAX_GROUP_DEPTH:
        raise Unsendable(f"its pattern passes the limit of {_MAX_GROUP_DEPTH} nested groups")
    return regex


def _then(parts: list[_Regex]) -> _Regex:
    parts = [part for part in parts if part.text]
    if len(parts) < 2:
        return parts[0] if parts else _EMPTY
    text = "".join(part.text for part in parts)
    return _checked(_Regex(text, False, max(part.depth for part in parts)))


def _group(options: list[_Regex]) -> _Regex:
    text = "|".join(option.text for option in options)
    return _checked(_Regex(f"({text})", True, 1 + max(option.depth for option in options)))


def _either(options: list[_Regex]) -> _Regex:
    present = [option for option in dict.fromkeys(options) if option.text]
    if not present:
        return _EMPTY
    choice = present[0] if len(present) == 1 else _group(present)
    return _repeated(choice, 0, 1) if _EMPTY in options else choice


def _repeated(body: _Regex, low: int, high: int | None) -> _Regex:
    atom = body if body.is_atom else _group([body])
    suffix = count_suffix(low, high)
    if suffix in "?*+" and "{" in atom.text:
        # With braces Ollama gives the body its own rule. `?`, `*` or `+` would multiply its counts.
        suffix = f"{{{low},{high or ''}}}"
    return _Regex(atom.text + suffix, False, atom.depth)


def _raw_class(ranges: Ranges) -> _Regex:
    def letter(point: int) -> str:
        return chr(point) if point < 0x80 and chr(point).isalnum() else hex_escape(point)

    spans = (
        letter(low) if low == high else f"{letter(low)}-{letter(high)}" for low, high in ranges
    )
    return _Regex(f"[{''.join(spans)}]", True)


def _raw_text(text: str) -> _Regex:
    is_plain = [character.isascii() and character.isalnum() for character in text]
    return _then(
        [
            _Regex(character, True) if plain else _raw_class(charset.of(character))
            for character, plain in zip(text, is_plain, strict=True)
        ]
    )
