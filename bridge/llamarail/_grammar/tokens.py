"""The terminal for a whole token, which has its meaning only once a vocabulary is known."""

import re
from dataclasses import dataclass

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.nodes import Expr
from llamarail._grammar.rewrite import trim

SOME_TEXT = nodes.repeat(nodes.ANY_CHARACTER, 1)
_ID_RANGE = re.compile("([0-9]{1,10})(?:-([0-9]{1,10}))?")
_ID_LIST = re.compile(rf"<\[{_ID_RANGE.pattern}(?:,{_ID_RANGE.pattern})*\]>")


@dataclass(frozen=True, eq=False, slots=True)
class Token(Expr):
    """One token of a set, or one that is not in it. Text never matches a token of such a set."""

    # Inclusive ranges. Where there are none, the set is the one token that is spelled `name`.
    ids: tuple[tuple[int, int], ...]
    name: str
    is_negated: bool
    # Whether it stands for one or more tokens outside the set, which may be any text.
    is_run: bool

    @property
    def has_known_text(self) -> bool:
        return self.is_run or (bool(self.name) and not self.is_negated)

    def __str__(self) -> str:
        """As GBNF writes it."""
        ids = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in self.ids)
        return "!" * self.is_negated + (f"<[{ids}]>" if ids else self.name) + "+" * self.is_run


def token(
    ids: tuple[tuple[int, int], ...] = (), name: str = "", *, is_negated: bool = False
) -> Token:
    return nodes.interned(Token, False, ids, name, is_negated, False)


def parse_token(written: str, *, is_negated: bool) -> Token:
    """Read `<name>` or `<[7,10-12]>`. The caller adds the place to an error."""
    if not nodes.is_encodable(written):
        raise ConstraintError("this token holds a lone surrogate")
    if not written.startswith("<["):
        return token(name=written, is_negated=is_negated)
    if not _ID_LIST.fullmatch(written):
        raise ConstraintError("expected token ids, as in <[7]> or <[7,10-12]>")
    ids = tuple((int(low), int(high or low)) for low, high in _ID_RANGE.findall(written))
    if any(low > high for low, high in ids):
        raise ConstraintError("a range of token ids runs backwards")
    return token(ids, is_negated=is_negated)


def repeated(body: Expr, low: int, high: int | None) -> Expr:
    """`nodes.repeat`, except that an unbounded repeat of a negated token ends in a run.

    A run is matched as text, with no need to see where each token starts and ends.
    """
    if type(body) is not Token or not body.is_negated or high is not None:
        return nodes.repeat(body, low, high)
    run = nodes.interned(Token, False, body.ids, body.name, True, True)
    return nodes.seq(nodes.repeat(body, low - 1, low - 1), run) if low else nodes.optional(run)


def as_text(grammar: Expr) -> Expr:
    """A grammar of the printed output. A token whose text is not known may be any text."""

    def printed(leaf: Expr) -> Expr:
        if type(leaf) is not Token:
            return leaf
        return nodes.text(leaf.name) if leaf.name and not leaf.is_negated else SOME_TEXT

    return trim(grammar, printed)
