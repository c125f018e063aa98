"""Writes a grammar as text that a person can read, in the GBNF that every llama.cpp reads."""

import re
import unicodedata
from collections import Counter
from functools import cache
from typing import NamedTuple

from llamarail._errors import ConstraintError, warn
from llamarail._export.gbnf.factoring import factored
from llamarail._export.gbnf.lowering import lower
from llamarail._export.gbnf.portability import (
    MAX_REPEAT,
    put_free_text_last,
    shorten_leftmost_chains,
    split_long_counts,
    starts_with_free_text,
    without_nul,
)
from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    Verbatim,
    atom_of,
    callees,
    joined,
    looped,
    reachable,
)
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import bounded_work, spend
from llamarail._grammar.memoryless import unexported_keywords, without_memory
from llamarail._grammar.nodes import NOTHING, Chars, Expr
from llamarail._grammar.rewrite import without_spans

_MAX_NAME_LENGTH = 40
_MAX_REPEATED_CLASS = 20
# Widths are rough counts of characters.
_NAME_WIDTH = 10
_MAX_COPIED_WIDTH = 14
_MAX_GROUP_WIDTH = 100
_MAX_LINE_WIDTH = 1_000
_MAX_GROUP_DEPTH = 4
_MAX_ABSORBED_OPTIONS = 1_000

_SHORT_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\", '"': r"\""}
_COUNT_SIGNS = {(0, 1): "?", (0, None): "*", (1, None): "+"}


def write_gbnf(grammar: Expr) -> str:
    with bounded_work():
        unexported_keywords(grammar)
        grammar = without_spans(without_memory(grammar))
    with bounded_work(counts_all=True):
        grammar = without_nul(grammar)
        if grammar is NOTHING:
            raise ConstraintError("GBNF cannot say this: llama.cpp never matches NUL (U+0000)")
        root, ambiguous = factored(lower(grammar, summarize=True))
        split_long_counts(root)
        put_free_text_last(root)
        shorten_leftmost_chains(root)
        text = _Writer(root).text
    if ambiguous:
        warn(
            f"the branches of {', '.join(map(repr, ambiguous))} start alike and recurse, "
            "so llama.cpp's sampler slows down sharply with nesting. Start each branch with "
            "something that tells it apart, such as a constant field"
        )
    return text


class _Writer:
    """Lists the rules from the root down, and names each where it is first mentioned."""

    def __init__(self, root: Production) -> None:
        layout = _Layout(root)
        root, self._groups = layout.root, layout.groups
        productions = reachable(root)
        self._class_uses = Counter(
            inner
            for production in productions
            for option in production.options
            for inner in map(atom_of, option)
            if isinstance(inner, Chars)
        )
        self._slug = cache(_slug)
        self._class = cache(self._write_class)
        self._literal = cache(_literal)
        self._taken = {"root"}
        self._next_number: Counter[str] = Counter()
        self._names = {root: "root"}
        self._class_lines: list[str] = []
        # The constraint's own rules choose first, so that no helper takes one of their names.
        self._reserved = {
            p: self._unique(self._slug(p.name)) for p in productions[-2::-1] if p.is_named
        }
        lines = []
        pending = [root]
        while pending:
            production = pending.pop()
            self._mentioned: list[Production] = []
            lines.append(f"{self._names[production]} ::= {self._alternatives(production.options)}")
            pending += reversed(self._mentioned)
        self.text = "\n".join([*lines, *self._class_lines, ""])

    def _alternatives(self, options: list[Option]) -> str:
        text = " | ".join([" ".join(map(self._item, option)) or '""' for option in options])
        spend(2 + len(options) + len(text) // 64)
        return text

    def _item(self, item: Item) -> str:
        if isinstance(item, Production):
            return self._group(item.options) if item in self._groups else self._name(item)
        if isinstance(item, Loop):
            return self._repeated(item.body, item.min, item.max)
        if isinstance(item, Verbatim):
            return item
        return self._literal(item) if isinstance(item, str) else self._class(item)

    def _group(self, options: list[Option]) -> str:
        present = [option for option in options if option]
        is_optional = len(present) < len(options)
        match present:
            case []:
                return '""'
            case [(Loop(min=0 | 1) as loop,)] if is_optional:
                return self._item(loop._replace(min=0))
            case [(item,)]:
                return self._repeated(item, 0 if is_optional else 1, 1)
        return f"({self._alternatives(present)})" + "?" * is_optional

    def _repeated(self, item: Item, low: int, high: int | None) -> str:
        text, suffix = self._item(item), count_suffix(low, high)
        return f"({text}){suffix}" if suffix and text[-1] in "?*+}" else text + suffix

    def _write_class(self, node: Chars) -> str:
        text = _positive_class(node.ranges)
        if len(text) <= _MAX_REPEATED_CLASS or self._class_uses[node] == 1:
            return text
        name = self._unique("chars")
        self._class_lines.append(f"{name} ::= {text}")
        return name

    def _name(self, production: Production) -> str:
        if production not in self._names:
            name = self._reserved.get(production) or self._unique(self._helper_name(production))
            self._names[production] = name
            self._mentioned.append(production)
        return self._names[production]

    def _helper_name(self, production: Production) -> str:
        """The name of the rule that it serves, and the key that it starts with, if any."""
        name = self._slug(production.name)
        first = production.options[0][:1] if len(production.options) == 1 else ()
        if first and isinstance(first[0], str) and (key := re.search(r'(\w[^"]*)"', first[0])):
            return self._slug(f"{name}-{key[1]}")
        return name

    def _unique(self, name: str) -> str:
        candidate = name
        while candidate in self._taken:
            self._next_number[name] += 1
            candidate = f"{name}-{self._next_number[name] + 1}"
        self._taken.add(candidate)
        return candidate


def _slug(hint: str) -> str:
    """A name that GBNF allows: `LineItem` and `line_item` both give `line-item`."""
    spend(4 + len(hint) // 4)
    plain = unicodedata.normalize("NFKD", hint).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z0-9])(?=[A-Z])", "-", plain).lower())
    return "-".join(words)[:_MAX_NAME_LENGTH].rstrip("-") or "rule"


class _Size(NamedTuple):
    width: int
    depth: int
    # The rules that llama.cpp makes up for it. A repeat multiplies them, and must stay in bounds.
    hidden_rules: int


class _Layout:
    """Decides which productions get a line of their own.

    It splices sequences into their callers. `groups` are then written in brackets, in place.
    """

    def __init__(self, root: Production) -> None:
        self.root = root = _without_alias(root)
        self.groups: dict[Production, _Size] = {}
        for production in reachable(root):
            _self_calls_to_loop(production)
        root.is_named = True
        productions = reachable(root)
        self._uses = Counter(callee for caller in productions for callee in callees(caller))
        self._sequences: dict[Production, Option] = {}
        for production in productions:
            self._place(production)

    def _place(self, production: Production) -> None:
        """Decide whether a production is spliced in, written as a group, or left as a rule."""
        spend(6 + 2 * len(production.options))
        production.options = [self._spliced(option) for option in production.options]
        self._absorb_alternatives(production)
        is_shared = self._uses[production] > 1
        if production.is_named or (is_shared and callees(production)):
            return
        size = self._measure(production)
        if is_shared and size.width > _MAX_COPIED_WIDTH:
            return
        if len(production.options) == 1 and size.width <= _MAX_LINE_WIDTH:
            self._sequences[production] = production.options[0]
        is_small = size.width <= _MAX_GROUP_WIDTH and size.depth <= _MAX_GROUP_DEPTH
        if is_small and size.hidden_rules < MAX_REPEAT:
            self.groups[production] = size

    def _spliced(self, option: Option) -> Option:
        items: list[Item] = []
        for item in option:
            if isinstance(item, Production) and item in self._sequences:
                items += self._sequences[item]
                continue
            if isinstance(item, Loop) and isinstance(item.body, Production):
                size = self.groups.get(item.body)
                if size and size.hidden_rules * (item.max or item.min) > MAX_REPEAT:
                    del self.groups[item.body]
            items.append(item)
        return joined(items)

    def _absorb_alternatives(self, production: Production) -> None:
        """Write `a | (b | c)` as `a | b | c`."""
        options: list[Option] = []
        for option in production.options:
            only = option[0] if len(option) == 1 else None
            if isinstance(only, Production) and self._can_absorb(only):
                options += only.options
            else:
                options.append(option)
        production.options = list(dict.fromkeys(options))

    def _can_absorb(self, inner: Production) -> bool:
        is_own = self._uses[inner] == 1 and not inner.is_named
        return is_own and len(inner.options) < _MAX_ABSORBED_OPTIONS

    def _measure(self, production: Production) -> _Size:
        width, depth, hidden_rules = 3 * len(production.options) - 3, 0, 2
        for option in production.options:
            for item in option:
                inner = atom_of(item)
                if isinstance(item, Loop):
                    width += 4
                    hidden_rules += 1 if item.max is None else item.max - item.min
                if isinstance(inner, str):
                    width += len(inner) + 3
                elif isinstance(inner, Chars):
                    width += 3 * len(inner.ranges) + 3
                elif size := self.groups.get(inner):
                    width += size.width + 3
                    depth = max(depth, size.depth)
                    hidden_rules += size.hidden_rules
                else:
                    width += _NAME_WIDTH
        return _Size(width, depth + 1, hidden_rules)


def _without_alias(root: Production) -> Production:
    """The production that `root` merely calls, unless that has a name of its own to show."""
    match root.options:
        case [(Production() as only,)] if only.name == root.name:
            return only
    return root


def _self_calls_to_loop(production: Production) -> None:
    """Write `p ::= a p | b` as `p ::= a* b`, unless `a` is free text (see `portability.py`)."""
    again = [option[:-1] for option in production.options if option[-1:] == (production,)]
    if again and not production.is_named and not any(map(starts_with_free_text, again)):
        exits = [option for option in production.options if option[-1:] != (production,)]
        body = again[0] if len(again) == 1 else (Production(production.name, again),)
        loop = looped(body, 0, None, production.name)
        production.options = [(*loop, Production(production.name, exits))]


def hex_escape(point: int) -> str:
    if point <= 0xFF:
        return f"\\x{point:02X}"
    return f"\\u{point:04X}" if point <= 0xFFFF else f"\\U{point:08X}"


def _literal(text: str) -> str:
    spend(len(text) // 8)
    return f'"{text.translate({ord(letter): _escaped(letter) for letter in set(text)})}"'


def _positive_class(ranges: Ranges) -> str:
    """Never `[^...]`, which in llama.cpp admits invalid UTF-8 and blocks some valid tokens."""

    def spell(point: int) -> str:
        is_plain = point < 0x80 and chr(point) not in "[]^-"
        return _escaped(chr(point)) if is_plain else hex_escape(point)

    spend(2 * len(ranges))
    spans = (
        spell(low) + "-" * (high > low + 1) + (spell(high) if high > low else "")
        for low, high in ranges
    )
    return f"[{''.join(spans)}]"


def count_suffix(low: int, high: int | None) -> str:
    if low == high:
        return "" if low == 1 else f"{{{low}}}"
    return _COUNT_SIGNS.get((low, high)) or f"{{{low},{'' if high is None else high}}}"


def _escaped(character: str) -> str:
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    return character if character.isprintable() else hex_escape(ord(character))
