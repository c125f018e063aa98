"""Spells texts, classes and counts in the part of GBNF that every build of llama.cpp reads."""

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import Expr, Text, Words
from llamarail._grammar.rewrite import restrict

_SHORT_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\", '"': r"\""}
_COUNT_SIGNS = {(0, 1): "?", (0, None): "*", (1, None): "+"}


def hex_escape(point: int) -> str:
    if point <= 0xFF:
        return f"\\x{point:02X}"
    return f"\\u{point:04X}" if point <= 0xFFFF else f"\\U{point:08X}"


def literal(text: str) -> str:
    spend(len(text) // 8)
    return f'"{text.translate({ord(letter): _escaped(letter) for letter in set(text)})}"'


def positive_class(ranges: Ranges) -> str:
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


def without_nul(grammar: Expr) -> Expr:
    """Drop the branches that need NUL: llama.cpp cannot match it, and aborts at a dead end."""
    for node in nodes.descendants(grammar):
        texts = [node.text] if isinstance(node, Text) else node.words if type(node) is Words else ()
        if any("\0" in text for text in texts):
            spend(5 * nodes.size(grammar))
            return restrict(grammar, charset.complement(charset.of("\0")))
    return grammar


def _escaped(character: str) -> str:
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    return character if character.isprintable() else hex_escape(ord(character))
