"""What Lark's lexer matches for each terminal, and what may then follow it.

The lexer takes the one match that `re.match` gives. So `/[a-z]+/` matches `ab` only where no letter
follows, and `/".*?"/` ends at the first quote. A plain context-free reading would write texts that
the lexer cuts elsewhere, and that Lark then refuses.
"""

from dataclasses import dataclass
from math import inf

from llamarail._errors import ConstraintError
from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.determinize import Bar, Behind, Look, Nfa, determinize
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.lengths import length_range
from llamarail._grammar.limits import LimitError, spend
from llamarail._grammar.machines import distances_to, longest_paths, machine
from llamarail._grammar.nodes import Expr, Machine, Seq, Text
from llamarail._lark.reader import Terminal
from llamarail._regex.parser import parse
from llamarail._regex.scanner import Dialect
from llamarail._regex.unicode import python_class


@dataclass(frozen=True, eq=False, slots=True)
class Lexeme(Expr):
    """A leaf: the matches of a terminal that are not empty, by what they bar from following."""

    matches: dict[Bar, Dfa]
    # The most characters that it may have.
    longest: int | None = None

    @property
    def first(self) -> Ranges:
        return charset.union(*(it for dfa in self.matches.values() for it, _ in dfa.edges(0)))

    def texts(self, starts: Ranges, bars: list[Bar]) -> Expr:
        """The matches with one of these bars that start with one of these characters."""
        dfas = [self.matches[bar] for bar in bars]
        dfa = dfas[0] if len(dfas) == 1 else determinize(nodes.alt(*(it.to_expr() for it in dfas)))
        rows = [dfa.edges(state) for state in range(len(dfa.rows))]
        first = [(charset.intersection(it, starts), to) for it, to in rows[0]]
        edges = [[(nodes.chars(it), to + 1) for it, to in row] for row in (first, *rows)]
        spend(5 * sum(map(len, edges)))
        texts = machine(edges, [state + 1 for state in dfa.finals], 0, self.longest)
        return _as_chain(texts) or texts


class Lexer:
    """All of a grammar's terminals. `separates` says that ignored text can stand between two."""

    def __init__(self, terminals: list[Terminal], *, separates: bool) -> None:
        trees = {terminal: _parsed(terminal) for terminal in terminals}
        self._matches = {it: _matches(tree, it) for it, tree in trees.items()}
        # Where a terminal looks behind its start: at which characters, and what it starts with.
        self._wary = [
            (seen, Lexeme(False, self._matches[terminal]).first)
            for terminal, tree in trees.items()
            if (seen := _seen_before(tree, 0, terminal))
        ]
        self._words = [
            (dfa, further)
            for matches in (self._matches.values() if separates else ())
            for bar, dfa in matches.items()
            if (further := charset.intersection(bar.characters, python_class(r"\w")))
            and not charset.contains(_characters_of(dfa), ord(" "))
        ]

    def lexeme(self, terminal: Terminal, longest: int | None = None) -> Expr:
        """Unlike Lark, and like llguidance, it lets a terminal match nothing."""
        matches: dict[Bar, Dfa] = {}
        for bar, dfa in self._matches[terminal].items():
            bar = bar._replace(characters=charset.union(bar.characters, *self._also_barred(dfa)))
            if bar in matches:
                dfa = determinize(nodes.alt(dfa.to_expr(), matches[bar].to_expr()))
            matches[bar] = dfa
        lexeme = Lexeme(False, matches, longest)
        may_be_empty = any(0 in dfa.finals for dfa in matches.values())
        return nodes.repeat(lexeme if lexeme.first else nodes.NOTHING, int(not may_be_empty), 1)

    def is_blank(self, terminal: Terminal) -> bool:
        """Whether it holds no words, as white space does not and a comment does."""
        written = charset.union(*map(_characters_of, self._matches[terminal].values()))
        return not charset.intersection(written, python_class(r"\w"))

    def _also_barred(self, dfa: Dfa) -> list[Ranges]:
        """Lark's default lexer would read `SELECTa` as two words, but its others read one."""
        last = _last_characters(dfa)
        barred = [first for seen, first in self._wary if charset.intersection(last, seen)]
        if _is_keyword(dfa):
            barred += [further for word, further in self._words if dfa.overlaps(word)]
        return barred


def _is_keyword(dfa: Dfa) -> bool:
    """Digits and single letters are parts of words, as in `0x1f` and `3x4`."""
    written, edges = _characters_of(dfa), list(map(dfa.edges, range(len(dfa.rows))))
    is_finite_word = (
        charset.intersection(written, python_class(r"[^\W\d]")) == written
        and longest_paths(edges)[0] < inf
    )
    return is_finite_word and distances_to(dfa.finals, edges)[0] > 1


def _as_chain(texts: Expr) -> Expr | None:
    """A machine with one path, such as a keyword's, as a sequence."""
    if type(texts) is not Machine or texts.finals != {len(texts.edges) - 1} or texts.edges[-1]:
        return None
    if any(len(row) > 1 for row in texts.edges):
        return None
    labels = [label for row in texts.edges for label, _ in row]
    letters = [it.text for it in labels if type(it) is Text]
    return nodes.text("".join(letters)) if len(letters) == len(labels) else nodes.seq(*labels)


def _parsed(terminal: Terminal) -> Expr:
    """llguidance and OpenAI write Rust's regexes, so those are tried where Python's fail."""
    faults = []
    for dialect in (Dialect.PYTHON, Dialect.RUST):
        try:
            return parse(terminal.pattern, dialect, frozenset(), narrow=False, is_atomic=True)
        except LimitError as error:
            raise error.at(terminal.place) from None
        except ConstraintError as error:
            faults.append(error)
    # The lexer makes an atomic group of each, which the user has not written.
    raise ConstraintError(f"{terminal.place}: {faults[0]}".replace("an atomic group", "a terminal"))


def _matches(tree: Expr, terminal: Terminal) -> dict[Bar, Dfa]:
    try:
        found = Nfa(tree).to_prefix_dfas()
    except LimitError as error:
        raise error.at(terminal.place) from None
    if not found:
        raise ConstraintError(f"{terminal.place}: this matches nothing, or looks too far round it")
    return found


def _seen_before(node: Expr, read: int, terminal: Terminal) -> Ranges:
    """The characters that a lookbehind tells from the start of the text, just before a match.

    At least `read` characters of the match come before the node.
    """
    match node:
        case Behind() if (length := length_range(node.body)[1]) > read:
            if length > 1 or not (seen := nodes.single_characters(node.body)):
                raise ConstraintError(f"{terminal.place}: this looks too far behind its start")
            return seen
        case Seq():
            found = []
            for part in node.parts:
                found.append(_seen_before(part, read, terminal))
                read += length_range(part)[0]
            return charset.union(*found)
    inner = [node.body] if isinstance(node, Look) else nodes.children(node)
    return charset.union(*(_seen_before(it, read, terminal) for it in inner))


def _characters_of(dfa: Dfa) -> Ranges:
    return charset.union(*(dfa.classes[it] for it in {it for row in dfa.rows for it in row}))


def _last_characters(dfa: Dfa) -> Ranges:
    last = {symbol for row in dfa.rows for symbol, to in row.items() if to in dfa.finals}
    return charset.union(*(dfa.classes[symbol] for symbol in last))
