"""Reads the parts of a pattern that stand for one character: escapes and bracketed classes."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import Expr
from llamarail._regex.scanner import Dialect, Scanner
from llamarail._regex.unicode import fold_case, python_class, rust_class

DIGIT = charset.span("0", "9")
_WORD = charset.union(DIGIT, charset.span("a", "z"), charset.span("A", "Z"), charset.of("_"))
_ASCII_CLASSES = {"d": DIGIT, "w": _WORD, "s": charset.of(" \t\n\r\f\v")}
_ECMA_SPACE = charset.union(
    _ASCII_CLASSES["s"],
    charset.span("\u2000", "\u200a"),
    charset.of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "v": "\v", "a": "\a"}
_SET_OPERATORS: dict[str, Callable[[Ranges, Ranges], Ranges]] = {
    "&&": charset.intersection,
    "--": charset.difference,
    "~~": lambda a, b: charset.union(charset.difference(a, b), charset.difference(b, a)),
}

_HEX = {
    "x": re.compile("[0-9a-fA-F]{2}"),
    "u": re.compile("[0-9a-fA-F]{4}"),
    "U": re.compile("[0-9a-fA-F]{8}"),
}
_BRACED_HEX = re.compile(r"\{([0-9a-fA-F]{1,8})\}")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_OCTAL = re.compile("0[0-7]{0,2}|[0-7]{3}")
_OCTAL_IN_CLASS = re.compile("[0-7]{1,3}")
_NAME = re.compile(r"\{([^}]+)\}")
_PROPERTY = re.compile(r"\{[^}\]]+\}|[A-Za-z]")
_POSIX = re.compile(r"\[:\^?[a-z]+:\]")
_LETTER = re.compile("[A-Za-z]")
_SET_OPERATOR = re.compile("&&|--|~~")
_SUBTLE_IN_RUST = re.compile(r"--|~~|\[\^?\]-")


class ClassReader:
    r"""Reads under one set of flags. With `narrow`, a positive `\d` means ASCII digits only."""

    def __init__(self, scanner: Scanner, flags: frozenset[str], narrow: bool) -> None:
        self._scanner = scanner
        self._dialect = scanner.dialect
        self._flags = flags
        self._narrow = narrow

    def literal(self, point: int) -> Ranges:
        return self._folded([(point, point)])

    def backreference(self, captured: str) -> Expr:
        """What a backreference matches, where its group has matched `captured`."""
        if "i" not in self._flags:
            return nodes.text(captured)
        return nodes.seq(*(nodes.chars(self._backreference_cases(letter)) for letter in captured))

    def _backreference_cases(self, letter: str) -> Ranges:
        cases = self.literal(ord(letter))
        if self._dialect is not Dialect.PYTHON:
            return cases
        # `re` folds fewer cases in a backreference than in a literal: U+017F does not match s.
        is_pair = re.compile(rf"(?is{'a' * ('a' in self._flags)})(.)\1").fullmatch
        return charset.of(other for other in charset.characters(cases) if is_pair(letter + other))

    def dot(self) -> Ranges:
        if "s" in self._flags:
            return charset.ANY
        return charset.complement(
            charset.of("\n\r\u2028\u2029" if self._dialect is Dialect.ECMA else "\n")
        )

    def shorthand(self, letter: str) -> Ranges:
        r"""The exact meaning of `\d`, `\w` or `\s`."""
        if self._dialect is Dialect.ECMA and letter == "s":
            return _ECMA_SPACE
        if self._dialect is Dialect.ECMA or "a" in self._flags:
            return _ASCII_CLASSES[letter]
        spend(200)
        lookup = python_class if self._dialect is Dialect.PYTHON else rust_class
        return lookup(f"\\{letter}") or ()

    def escape(self) -> Ranges:
        """What follows a backslash outside brackets."""
        value = self._escape(in_class=False, narrow=self._narrow)
        return self.literal(value) if isinstance(value, int) else value

    def bracketed(self, nested: bool = False) -> Ranges:
        """What follows an opening bracket."""
        scanner = self._scanner
        start = scanner.position - 1
        negated = scanner.take("^")
        # The complement of a narrowed set would be too wide.
        narrow = self._narrow and not (nested or negated)
        ranges = self._members(start, narrow, first=True)
        while operator := scanner.match(_SET_OPERATOR):
            ranges = _SET_OPERATORS[operator[0]](ranges, self._members(start, False, first=False))
        scanner.take("]")
        source = scanner.pattern[start : scanner.position]
        if self._dialect is Dialect.RUST and not nested and self._is_subtle(source):
            return self._named_class(source, start)
        return charset.complement(ranges) if negated else ranges

    def _is_subtle(self, source: str) -> bool:
        """Whether to leave a class to Rust, where dashes, blanks and cases have odd rules."""
        is_folded_complement = "i" in self._flags and "^" in source
        return is_folded_complement or "x" in self._flags or bool(_SUBTLE_IN_RUST.search(source))

    def _members(self, start: int, narrow: bool, first: bool) -> Ranges:
        scanner = self._scanner
        literals: list[tuple[int, int]] = []
        classes: list[Ranges] = []
        while not self._at_end_of_members(first):
            spend(2)
            first, at = False, scanner.position
            low = self._member(start, narrow)
            if self._at_range_dash():
                scanner.next()
                high = self._member(start, narrow)
                if isinstance(low, int) and isinstance(high, int) and low <= high:
                    literals.append((low, high))
                    continue
                if self._dialect is not Dialect.ECMA or (
                    isinstance(low, int) and isinstance(high, int)
                ):
                    raise scanner.error("bad character range", at)
                # Web browsers read the dash in [\w-.] as a literal, and schemas rely on it.
                members = [low, ord("-"), high]
            else:
                members = [low]
            literals += [(member, member) for member in members if isinstance(member, int)]
            classes += [member for member in members if not isinstance(member, int)]
        return (
            charset.union(self._folded(literals), *classes) if classes else self._folded(literals)
        )

    def _at_end_of_members(self, first: bool) -> bool:
        scanner = self._scanner
        if self._dialect is Dialect.RUST:
            if "x" in self._flags:
                scanner.skip_blanks()
            if not first and _SET_OPERATOR.match(scanner.pattern, scanner.position):
                return True
        return scanner.peek() == "]" and (not first or self._dialect is Dialect.ECMA)

    def _at_range_dash(self) -> bool:
        ahead = self._scanner.pattern[self._scanner.position : self._scanner.position + 2]
        return (
            ahead[:1] == "-"
            and ahead != "-]"
            and not (self._dialect is Dialect.RUST and ahead == "--")
        )

    def _member(self, start: int, narrow: bool) -> int | Ranges:
        scanner = self._scanner
        if self._dialect is Dialect.RUST:
            if posix := scanner.match(_POSIX):
                return self._named_class(posix[0], posix.start())
            if scanner.take("["):
                return self.bracketed(nested=True)
        character = scanner.next()
        if not character:
            raise scanner.error("unterminated character class", start)
        return self._escape(in_class=True, narrow=narrow) if character == "\\" else ord(character)

    def _escape(self, in_class: bool, narrow: bool) -> int | Ranges:
        scanner, dialect = self._scanner, self._dialect
        start = scanner.position - 1
        if octal := scanner.match(_OCTAL_IN_CLASS if in_class else _OCTAL):
            if int(octal[0], 8) > 0xFF:
                raise scanner.error("octal escape above 0o377", start)
            return int(octal[0], 8)
        letter = scanner.next()
        if not letter:
            raise scanner.error("the pattern ends in a backslash", start)
        if not (letter.isascii() and letter.isalnum()):
            return ord(letter)
        if letter in "dws":
            return DIGIT if letter == "d" and narrow else self.shorthand(letter)
        if letter in "DWS":
            return charset.complement(self.shorthand(letter.lower()))
        if letter in _CONTROLS and (letter, dialect) != ("a", Dialect.ECMA):
            return ord(_CONTROLS[letter])
        if letter == "b":
            return 8
        if letter in _HEX:
            return self._hex(letter, start)
        if letter in "pP" and dialect is not Dialect.PYTHON and (name := scanner.match(_PROPERTY)):
            return self._named_class(f"\\{letter}{name[0]}", start)
        if letter == "c" and dialect is Dialect.ECMA and (control := scanner.match(_LETTER)):
            return ord(control[0]) % 32
        if letter == "N" and dialect is Dialect.PYTHON and (name := scanner.match(_NAME)):
            with suppress(KeyError, TypeError, UnicodeError):
                return ord(unicodedata.lookup(name[1]))
        if (letter.isdigit() or letter == "k") and not in_class:
            raise scanner.error("backreferences are not supported", start)
        raise scanner.error(f"\\{letter} is no escape in the {dialect.value} dialect", start)

    def _hex(self, letter: str, start: int) -> int:
        scanner = self._scanner
        if self._dialect is not Dialect.PYTHON and (braced := scanner.match(_BRACED_HEX)):
            point = int(braced[1], 16)
        elif digits := scanner.match(_HEX[letter]):
            point = int(digits[0], 16)
        else:
            raise scanner.error(f"incomplete \\{letter} escape", start)
        if point > charset.MAX_CODE_POINT:
            raise scanner.error("no character has this code", start)
        if (
            self._dialect is Dialect.ECMA
            and 0xD800 <= point < 0xDC00
            and (low := scanner.match(_LOW_SURROGATE))
        ):
            return 0x10000 + (point - 0xD800) * 0x400 + int(low[1], 16) - 0xDC00
        return point

    def _named_class(self, source: str, start: int) -> Ranges:
        spend(10_000)
        ranges = rust_class(source, "".join(sorted(self._flags & {"i", "x"})))
        if ranges is None:
            raise self._scanner.error(f"unknown class {source}", start)
        return ranges

    def _folded(self, literals: list[tuple[int, int]]) -> Ranges:
        ranges = charset.merged(literals)
        if "i" not in self._flags:
            return ranges
        spend(
            20
            + 200 * (len(ranges) > 1)
            + sum(min(high, 0xFFFF) - min(low, 0xFFFF) for low, high in ranges) // 4
        )
        return fold_case(
            ranges, ascii_only="a" in self._flags, turkish_i=self._dialect is Dialect.PYTHON
        )
