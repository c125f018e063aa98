"""Parses GBNF text into rules, as llama.cpp reads it."""

import re

from llamarail._errors import ConstraintError
from llamarail._grammar import charset, nodes, tokens
from llamarail._grammar.limits import MAX_COUNT, MAX_NESTING, LimitError, spend
from llamarail._grammar.nodes import EMPTY, Expr, Rule

_NAME = re.compile(r"[A-Za-z0-9-]+")
_SPACE = re.compile(r"(?:[ \t]+|#[^\n]*)*+")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\n]+|#[^\n]*)*+")
_PLAIN_TEXT = re.compile(r'[^"\\]+')
_DIGITS = re.compile(r"[0-9]+")
_HEX_ESCAPE = re.compile(r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")
_TOKEN = re.compile(r"!?<[^>\n]*>")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n", "\\": "\\", '"': '"', "[": "[", "]": "]", "-": "-"}
_SIGNS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
# Compile steps, which also pay for the passes over the grammar that always follow.
_RULE_STEPS, _NODE_STEPS, _LEXEME_STEPS = 20, 16, 3
_HINTS = {
    "<": "this '<' starts a token, and is never closed",
    "!": "only a token, such as <[id]> or <name>, can be negated",
    "_": "a name may hold letters, digits and hyphens, but no underscore",
    "|": "a line cannot start with '|'; put it at the end of the line before, or use brackets",
    ":": "a rule starts on a line of its own; if the line before ends in '|', add \"\" after it",
    "'": "text goes in double quotes",
}


def parse_gbnf(source: str) -> Rule:
    """The `root` rule. Its `nullable` flags are not settled until it is trimmed."""
    return _Parser(source).parse()


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = re.sub("\r\n?", "\n", source.removeprefix("\ufeff"))
        self._at = 0
        self._depth = 0
        self._rules: dict[str, Rule] = {}
        self._first_uses: dict[str, int] = {}

    def parse(self) -> Rule:
        defined = set()
        self._match(_SPACE_AND_LINES)
        while self._peek():
            name = self._match(_NAME)
            if not name:
                raise self._unexpected("a rule's name")
            spend(_RULE_STEPS)
            self._skip_space()
            if not self._take("::="):
                raise self._error(_HINTS["_"] if self._peek() == "_" else "expected '::='")
            self._match(_SPACE_AND_LINES)
            self._rule(name).define(self._alternatives())  # As in llama.cpp, the last one wins.
            defined.add(name)
            if self._peek() not in ("\n", ""):
                raise self._unexpected("the end of the line")
            self._match(_SPACE_AND_LINES)
        for name, place in self._first_uses.items():
            if name not in defined:
                raise self._error(f"rule {name!r} is not defined", place)
        if "root" not in defined:
            raise ConstraintError("the grammar has no rule named 'root'")
        return self._rules["root"]

    def _rule(self, name: str) -> Rule:
        if name not in self._rules:
            self._rules[name] = nodes.declare(name)
        return self._rules[name]

    def _alternatives(self) -> Expr:
        options = [self._sequence()]
        while self._take("|"):
            self._match(_SPACE_AND_LINES)
            options.append(self._sequence())
        texts = [option.text for option in options if isinstance(option, nodes.Text)]
        if len(texts) == len(options) and any(len(text) > 1 for text in texts):
            return nodes.words(texts)
        spend(_LEXEME_STEPS * len(options))
        return nodes.alt(*options)

    def _sequence(self) -> Expr:
        parts = []
        spend(2 * _LEXEME_STEPS)
        while (part := self._atom()) is not None:
            spend(2 * _LEXEME_STEPS)
            self._skip_space()
            depth = self._depth
            while counts := self._counts():
                self._check_depth(depth := depth + 1)
                spend(_NODE_STEPS)
                part = tokens.repeated(part, *counts)
                self._skip_space()
            parts.append(part)
        if self._peek() in (*_SIGNS, "{"):
            raise self._error(f"{self._peek()!r} has nothing to repeat")
        spend(_NODE_STEPS if len(parts) > 1 else 0)
        return nodes.seq(*parts)

    def _atom(self) -> Expr | None:
        start = self._at
        if name := self._match(_NAME):
            self._first_uses.setdefault(name, start)
            return self._rule(name)
        if self._take('"'):
            return self._literal(start)
        if self._take("["):
            return self._class(start)
        if self._take("("):
            return self._group(start)
        if token := self._match(_TOKEN):
            return self._token(token, start)
        return nodes.ANY_CHARACTER if self._take(".") else None

    def _token(self, written: str, start: int) -> Expr:
        spend(_NODE_STEPS + len(written))
        try:
            return tokens.parse_token(written.removeprefix("!"), is_negated=written[0] == "!")
        except ConstraintError as error:
            raise self._error(str(error), start) from None

    def _group(self, start: int) -> Expr:
        self._depth += 1
        self._check_depth(self._depth)
        self._skip_space()
        body = self._alternatives()
        if self._peek() in ("", ":"):
            raise self._error("this '(' is never closed", start)
        if not self._take(")"):
            raise self._unexpected("')'")
        self._depth -= 1
        return body

    def _literal(self, start: int) -> Expr:
        pieces = []
        while not self._take('"'):
            spend(1)
            pieces.append(self._match(_PLAIN_TEXT) or chr(self._character(start)))
        return nodes.text("".join(pieces))

    def _class(self, start: int) -> Expr:
        is_negated = self._take("^")
        spans = []
        while not self._take("]"):
            low = high = self._character(start)
            if not self._source.startswith("-]", self._at) and self._take("-"):
                high = self._character(start, clip=True)
            spans.append((low, high))
        if not spans:  # llama.cpp reads both `[]` and `[^]` as nothing at all.
            return EMPTY
        ranges = charset.merged((low, high) for low, high in spans if low <= high)
        return nodes.chars(charset.complement(ranges) if is_negated else ranges)

    def _character(self, opening: int, clip: bool = False) -> int:
        """One code point of the literal or class that starts at `opening`.

        With `clip`, an escape past the last code point means that one, and is no error.
        """
        spend(_LEXEME_STEPS)
        start = self._at
        if escape := self._match(_HEX_ESCAPE):
            point = int(escape[2:], 16)
            if point > charset.MAX_CODE_POINT and not clip:
                raise self._error(f"{escape} is past the last code point", start)
            return min(point, charset.MAX_CODE_POINT)
        is_escaped = self._take("\\")
        character = self._peek()
        if not character:
            raise self._error(f"this {self._source[opening]!r} is never closed", opening)
        if is_escaped and character in "xuU":
            raise self._error(
                f"\\{character} needs {2 << 'xuU'.index(character)} hex digits", start
            )
        if is_escaped and character not in _ESCAPES:
            raise self._error(f"GBNF has no escape for {character!r} after a backslash", start)
        self._at += 1
        return ord(_ESCAPES[character] if is_escaped else character)

    def _counts(self) -> tuple[int, int | None] | None:
        start = self._at
        if sign := _SIGNS.get(self._peek()):
            self._at += 1
            return sign
        if not self._take("{"):
            return None
        low = high = self._number()
        if low is None:
            raise self._error("expected a count; for no lower bound write {0,n}")
        if self._take(","):
            high = self._number()
        if not self._take("}"):
            raise self._error("expected '}'")
        if low > MAX_COUNT:
            raise self._error(str(LimitError.past(MAX_COUNT, "required repeats")), start)
        if high is not None and high < low:
            raise self._error("the lower bound is above the upper one", start)
        return low, high

    def _number(self) -> int | None:
        self._skip_space()
        digits = self._match(_DIGITS)
        self._skip_space()
        # Twelve digits are past every limit, and `int` refuses thousands.
        return int(digits.lstrip("0")[:12] or "0") if digits else None

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self._error(str(LimitError.past(MAX_NESTING, "levels of nesting")))

    def _peek(self) -> str:
        return self._source[self._at : self._at + 1]

    def _take(self, text: str) -> bool:
        is_there = self._source.startswith(text, self._at)
        self._at += len(text) * is_there
        return is_there

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._source, self._at)
        if not found:
            return ""
        self._at = found.end()
        return found[0]

    def _skip_space(self) -> None:
        """Skip blanks and comments. Inside brackets, where a newline ends no rule, skip it too."""
        self._match(_SPACE_AND_LINES if self._depth else _SPACE)

    def _unexpected(self, wanted: str) -> ConstraintError:
        found = self._peek()
        return self._error(_HINTS.get(found) or f"expected {wanted}, not {found!r}")

    def _error(self, cause: str, place: int | None = None) -> ConstraintError:
        place = self._at if place is None else place
        line = self._source.count("\n", 0, place) + 1
        column = place - self._source.rfind("\n", 0, place)
        return ConstraintError(f"line {line}, column {column} of the grammar: {cause}")
