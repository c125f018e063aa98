"""Parses a pattern into grammar nodes, among them the look-around that `determinize` resolves."""

import re
from collections.abc import Collection
from functools import partial

from llamarail._grammar import nodes
from llamarail._grammar.determinize import TEXT_END, TEXT_START, ahead, behind
from llamarail._grammar.lengths import fixed_length
from llamarail._grammar.limits import MAX_NESTING, check_source, spend
from llamarail._grammar.nodes import ANY_CHARACTER, Expr, Text, alt, chars, seq
from llamarail._regex.atomic import Choice, EmptyRoundError, Loop, Narrowed, atomic, unordered
from llamarail._regex.backreferences import Backreference, Capture, without_backreferences
from llamarail._regex.classes import ClassReader
from llamarail._regex.scanner import Dialect, Scanner

FINAL_NEWLINE = nodes.optional(nodes.text("\n"))
PYTHON_DOLLAR = ahead(seq(FINAL_NEWLINE, TEXT_END))

_FLAG_LETTERS = {Dialect.PYTHON: "aimsux", Dialect.ECMA: "ims", Dialect.RUST: "imsuxU"}
# Texts in a row are joined up to this length, as joining without end would take quadratic time.
_LONGEST_TEXT = 256
_SIMPLE_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

# A run of ordinary characters, less a last one that a quantifier would bind to.
_LITERAL = r"[^\\\[(){|*+?.^$]"
_LITERAL_RUN = re.compile(rf"{_LITERAL}+(?![*+?{{]|\(\?#)")
_WORD_LIST = re.compile(rf"{_LITERAL}*+(?:\|{_LITERAL}*+)++(?=\)|\Z)")
_COUNTS = {
    Dialect.PYTHON: re.compile(r"\{(?!\})([0-9]*)(,?)([0-9]*)\}"),
    Dialect.ECMA: re.compile(r"\{([0-9]+)(,?)([0-9]*)\}"),
    Dialect.RUST: re.compile(r"\{\s*([0-9]+)\s*(,?)\s*([0-9]*)\s*\}"),
}
_COMMENT = re.compile(r"\(\?#(?:[^\\)]|\\.)*\)", re.DOTALL)
_GROUP_NAME = re.compile(r"P?<([^\W\d][^>]*)>")
_BACKREFERENCES = {
    # Three octal digits are a character.
    Dialect.PYTHON: re.compile(r"\\(?![0-7]{3})([1-9][0-9]?)|\(\?P=([^)]*)\)"),
    Dialect.ECMA: re.compile(r"\\(?![0-7]{3})([1-9][0-9]{0,8})|\\k<([^>]*)>"),
}
_LOOK_AROUND = re.compile("(<?)([=!])")
_FLAGS = re.compile(r"([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_ANCHOR_ESCAPE = re.compile(r"\\[AbBzZ<>]")


def parse(
    pattern: str, dialect: Dialect, flags: frozenset[str], narrow: bool, *, is_atomic: bool = False
) -> Expr:
    """With `is_atomic`, it is as if the whole pattern stood in an atomic group."""
    check_source(pattern)
    parser = partial(_Parser, pattern, dialect, flags, narrow)
    first = parser(referenced=(), keeps_order=is_atomic)
    tree = first.parse(is_atomic)
    # Only now is it known which groups to mark, and whether the order of the options matters.
    if first.references or (first.has_atomic and not is_atomic):
        return parser(first.references.keys(), keeps_order=first.has_atomic).parse(is_atomic)
    return tree


class _Parser:
    """One reading of a pattern.

    It marks the `referenced` groups with a `Capture`, and the others cost nothing. With
    `keeps_order`, options and repeats stay as they are written, which an atomic group needs.
    """

    def __init__(
        self,
        pattern: str,
        dialect: Dialect,
        flags: frozenset[str],
        narrow: bool,
        referenced: Collection[int],
        keeps_order: bool,
    ) -> None:
        self.has_atomic = False
        # For each group that a backreference names, the position of the first.
        self.references: dict[int, int] = {}
        self._scanner = Scanner(pattern, dialect)
        self._dialect = dialect
        self._narrow = narrow
        self._referenced = referenced
        self._keeps_order = keeps_order
        self._group_count = 0
        self._group_names: dict[str, int] = {}
        # The closed groups, in that order, and those of them in a closed look-around.
        self._closed: list[int] = []
        self._in_lookaround: set[int] = set()
        self._last_reference_at = -1
        self._depth = 0
        self._is_negated = False
        self._is_at_start = True
        self._set_flags(flags)

    def parse(self, is_atomic: bool) -> Expr:
        scanner = self._scanner
        tree = self._alternatives()
        if scanner.peek():
            raise scanner.error("unbalanced parenthesis", scanner.position)
        if self._keeps_order:
            tree = unordered(self._atomic(tree, 0) if is_atomic else tree)
        for group in self._closed:  # Inner groups close first.
            if group in self._referenced:
                tree = without_backreferences(tree, group, scanner, self.references[group])
        return tree

    def _set_flags(self, flags: frozenset[str]) -> None:
        self._flags = flags
        self._classes = ClassReader(self._scanner, flags, self._narrow and not self._is_negated)
        self._reads_literally = flags.isdisjoint("ix")

    def _alternatives(self) -> Expr:
        is_ordered = self._keeps_order
        if self._reads_literally and not is_ordered and (listed := self._scanner.match(_WORD_LIST)):
            words = listed[0].split("|")
            return alt(*map(nodes.text, words)) if len(words) < 8 else nodes.words(words)
        options = [self._sequence()]
        while self._scanner.take("|"):
            self._is_at_start = False
            options.append(self._sequence())
        if is_ordered:
            return Choice(False, tuple(options)) if len(options) > 1 else options[0]
        if len(options) >= 8 and all(type(option) is Text for option in options):
            return nodes.words(option.text for option in options if type(option) is Text)
        return alt(*options)

    def _atomic(self, tree: Expr, start: int) -> Expr:
        self.has_atomic = True
        if not self._keeps_order:  # The pattern will be read again.
            return tree
        if any(type(it) in (Capture, Backreference) for it in nodes.descendants(unordered(tree))):
            raise self._scanner.error("backreferences are not supported in an atomic group", start)
        try:
            return atomic(tree)
        except EmptyRoundError:
            cause = "an atomic group cannot repeat what would rather be empty"
            raise self._scanner.error(cause, start) from None

    def _sequence(self) -> Expr:
        scanner = self._scanner
        parts: list[Expr] = []
        while self._skip_ignored() not in ("", "|", ")"):
            spend(10)
            if self._reads_literally and (run := scanner.match(_LITERAL_RUN)):
                part = nodes.text(run[0])
            elif (anchor := self._anchor()) is not None:
                part = anchor
            elif (atom := self._atom()) is not None:
                part = self._quantified(atom)
            else:
                continue
            self._is_at_start = False
            last = parts[-1] if parts else None
            if type(part) is Text and type(last) is Text and len(last.text) < _LONGEST_TEXT:
                parts[-1] = nodes.text(last.text + part.text)
            else:
                parts.append(part)
        return seq(*parts)

    def _skip_ignored(self) -> str:
        """Skip comments, and return the character after them."""
        while True:
            if "x" in self._flags:
                self._scanner.skip_blanks()
            character = self._scanner.peek()
            if character != "(" or not self._scanner.match(_COMMENT):
                return character

    def _atom(self) -> Expr | None:
        """One thing that a quantifier may follow, or None after a group that only sets flags."""
        scanner = self._scanner
        start = scanner.position
        if self._counts():
            raise scanner.error("nothing to repeat", start)
        if (syntax := _BACKREFERENCES.get(self._dialect)) and (found := scanner.match(syntax)):
            return self._backreference(found)
        if scanner.take("("):
            return self._group(start)
        written = self._set(self._classes)
        if not self._keeps_order:
            return written
        scanner.position = start
        exact = self._set(ClassReader(scanner, self._flags, narrow=False))
        return written if written is exact else Narrowed(False, written, exact)

    def _set(self, classes: ClassReader) -> Expr:
        match self._scanner.next():
            case "[":
                return chars(classes.bracketed())
            case ".":
                return chars(classes.dot())
            case "\\":
                return chars(classes.escape())
            case character:
                return chars(classes.literal(ord(character)))

    def _backreference(self, found: re.Match[str]) -> Expr:
        number = int(found[1]) if found[1] else self._group_names.get(found[2], 0)
        spend(len(self._closed) // 16)
        if number not in self._closed:
            cause = "backreferences need a group of that number or name that ends before them"
            raise self._scanner.error(cause, found.start())
        if number in self._in_lookaround:
            cause = "backreferences are not supported from outside their group's look-around"
            raise self._scanner.error(cause, found.start())
        self.references.setdefault(number, found.start())
        self._last_reference_at = found.start()
        return Backreference(False, number, self._classes.backreference)

    def _quantified(self, atom: Expr) -> Expr:
        scanner = self._scanner
        self._skip_ignored()
        counts = self._counts()
        if counts is None:
            return atom
        if self._dialect is Dialect.RUST:
            self._skip_ignored()
        is_lazy = scanner.take("?")  # That matters only in an atomic group.
        if self._keeps_order:
            repeated: Expr = Loop(False, atom, *counts, is_lazy)
        else:
            repeated = nodes.repeat(atom, *counts)
        if self._dialect is Dialect.RUST:
            return self._quantified(repeated)
        is_possessive = not is_lazy and scanner.take("+")
        return self._atomic(repeated, scanner.position - 1) if is_possessive else repeated

    def _counts(self) -> tuple[int, int | None] | None:
        scanner = self._scanner
        if scanner.peek() in _SIMPLE_COUNTS:
            return _SIMPLE_COUNTS[scanner.next()]
        found = scanner.match(_COUNTS[self._dialect])
        if not found:
            return None
        if len(found[0]) > 50:
            raise scanner.error("the repeat count is too large", found.start())
        low = int(found[1] or 0)
        high = int(found[3]) if found[3] else None if found[2] else low
        if high is not None and high < low:
            raise scanner.error("the least repeat count is above the greatest", found.start())
        return low, high

    def _anchor(self) -> Expr | None:
        scanner, dialect = self._scanner, self._dialect
        start = scanner.position
        if scanner.peek() in "^$":
            is_start = scanner.next() == "^"
            if "m" in self._flags:
                in_line = chars(ClassReader(scanner, frozenset(), narrow=False).dot())
                return behind(in_line, False) if is_start else ahead(in_line, False)
            return (
                TEXT_START if is_start else PYTHON_DOLLAR if dialect is Dialect.PYTHON else TEXT_END
            )
        if not scanner.match(_ANCHOR_ESCAPE):
            return None
        letter = scanner.pattern[start + 1]
        if letter in "<>" and dialect is not Dialect.RUST:
            scanner.position = start
            return None
        if letter in "AzZ":
            if dialect is Dialect.ECMA:
                raise scanner.error(f"\\{letter} is no anchor in ECMA-262: use ^ or $", start)
            return TEXT_START if letter == "A" else TEXT_END
        if dialect is Dialect.RUST and scanner.peek() == "{":
            raise scanner.error(r"\b{...} is not supported", start)
        return self._word_boundary(letter)

    def _word_boundary(self, letter: str) -> Expr:
        word = chars(self._classes.shorthand("w"))

        def between(word_before: bool, word_after: bool) -> Expr:
            return seq(behind(word, word_before), ahead(word, word_after))

        if letter != "B":
            starts, ends = between(False, True), between(True, False)
            return {"<": starts, ">": ends, "b": alt(starts, ends)}[letter]
        inside = alt(between(True, True), between(False, False))
        if self._dialect is Dialect.PYTHON and not re.fullmatch(r"\B", ""):  # Before Python 3.14.
            return seq(inside, alt(behind(ANY_CHARACTER), ahead(ANY_CHARACTER)))
        return inside

    def _group(self, start: int) -> Expr | None:
        scanner = self._scanner
        if not scanner.take("?"):
            return self._capture(start, None)
        if name := scanner.match(_GROUP_NAME):
            return self._capture(start, name[1])
        if opener := scanner.match(_LOOK_AROUND):
            return self._look_around(start, is_behind=bool(opener[1]), positive=opener[2] == "=")
        if change := scanner.match(_FLAGS):
            flags = self._changed_flags(change, start)
            if change[3] == ":":
                return self._inside(start, flags)
            if self._dialect is Dialect.PYTHON and (self._depth or not self._is_at_start):
                raise scanner.error("global flags must stand at the start", start)
            self._set_flags(flags)
            return None
        if self._dialect is not Dialect.RUST and scanner.take(">"):
            return self._atomic(self._inside(start, self._flags), start)
        unsupported = {">": "atomic groups", "(": "conditionals", "P": "backreferences"}
        if kind := unsupported.get(scanner.peek()):
            raise scanner.error(f"{kind} are not supported", start)
        raise scanner.error("unknown kind of group", start)

    def _capture(self, start: int, name: str | None) -> Expr:
        number = self._group_count = self._group_count + 1
        if name is not None:  # A name that is given twice stands for neither group.
            self._group_names[name] = 0 if name in self._group_names else number
        body = self._inside(start, self._flags)
        self._closed.append(number)
        return Capture(False, number, unordered(body)) if number in self._referenced else body

    def _look_around(self, start: int, is_behind: bool, positive: bool) -> Expr:
        closed_before = len(self._closed)
        body = self._inside(start, self._flags, negates=not positive)
        body = unordered(body, is_exact=True) if self._keeps_order else body
        self._in_lookaround.update(self._closed[closed_before:])
        if not is_behind:
            return ahead(body, positive)
        if self._last_reference_at > start:
            raise self._scanner.error("backreferences are not supported in a lookbehind", start)
        if self._dialect is Dialect.PYTHON and fixed_length(body) is None:
            raise self._scanner.error("a lookbehind must have a fixed length in Python", start)
        return behind(body, positive)

    def _changed_flags(self, change: re.Match[str], start: int) -> frozenset[str]:
        added, removed = set(change[1]), set(change[2] or "")
        if unknown := (added | removed) - set(_FLAG_LETTERS[self._dialect]):
            raise self._scanner.error(f"the flag {min(unknown)!r} is not supported", start)
        if change[0] == ")":
            raise self._scanner.error("unknown kind of group", start)
        if "u" in added:
            removed.add("a")
        elif "u" in removed:
            added.add("a")
        return (self._flags | added) - removed

    def _inside(self, start: int, flags: frozenset[str], negates: bool = False) -> Expr:
        scanner = self._scanner
        if self._depth == MAX_NESTING:
            raise scanner.error(f"groups pass the limit of {MAX_NESTING} levels of nesting", start)
        outer_flags = self._flags
        self._depth += 1
        self._is_negated ^= negates
        self._set_flags(flags)
        tree = self._alternatives()
        if not scanner.take(")"):
            raise scanner.error("missing closing parenthesis", start)
        self._depth -= 1
        self._is_negated ^= negates
        self._set_flags(outer_flags)
        return tree
