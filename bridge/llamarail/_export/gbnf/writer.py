"""Writes a grammar as GBNF text."""

import re
import unicodedata
from collections import Counter
from functools import cache

from llamarail._errors import ConstraintError, warn
from llamarail._export.gbnf.factoring import factored
from llamarail._export.gbnf.layout import Layout
from llamarail._export.gbnf.lowering import Lowering
from llamarail._export.gbnf.ordering import put_free_text_last
from llamarail._export.gbnf.portability import shorten_leftmost_chains, split_long_counts
from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    Verbatim,
    atom_of,
    reachable,
)
from llamarail._export.gbnf.syntax import (
    count_suffix,
    literal,
    positive_class,
    without_nul,
)
from llamarail._grammar.limits import bounded_work, spend
from llamarail._grammar.memoryless import unexported_keywords, without_memory
from llamarail._grammar.nodes import NOTHING, Chars, Expr
from llamarail._grammar.rewrite import without_spans

_MAX_NAME_LENGTH = 40
_MAX_REPEATED_CLASS = 20


def write_gbnf(grammar: Expr) -> str:
    with bounded_work():
        unexported_keywords(grammar)
        grammar = without_spans(without_memory(grammar))
    with bounded_work(counts_all=True):
        grammar = without_nul(grammar)
        if grammar is NOTHING:
            raise ConstraintError("GBNF cannot say this: llama.cpp never matches NUL (U+0000)")
        root, ambiguous = factored(Lowering(grammar, summarize=True))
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
        layout = Layout(root)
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
        self._literal = cache(literal)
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
        text = positive_class(node.ranges)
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
