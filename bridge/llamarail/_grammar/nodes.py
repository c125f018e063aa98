"""The grammar's nodes and their constructors.

Build nodes through the lower-case constructors, never the classes. They simplify, drop whatever
cannot match, and intern, so equal nodes are the same object and `is` compares them.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import MAX_COUNT, LimitError, spend_linear


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Expr:
    """A set of texts. `nullable` says that the empty text is one of them."""

    nullable: bool


@dataclass(frozen=True, eq=False, slots=True)
class Text(Expr):
    text: str


@dataclass(frozen=True, eq=False, slots=True)
class Chars(Expr):
    """Any one code point of a set of two or more."""

    ranges: Ranges


@dataclass(frozen=True, eq=False, slots=True)
class Words(Expr):
    """Any one of several texts: an `Alt` of `Text` nodes that stays cheap when it is large."""

    words: tuple[str, ...]


class Segment(NamedTuple):
    """A word or the like, which a quote takes whole."""

    # How each of its characters is spelled.
    spellings: tuple[str, ...]
    # The fewest characters from its start to where the quote may end.
    to_end: int

    @property
    def may_end(self) -> bool:
        return self.to_end == len(self.spellings)


@dataclass(frozen=True, eq=False, slots=True)
class Spans(Expr):
    """A quote: one or more of `segments` in a row, the first of which is at an index in `starts`.

    `min` and `max` bound how many characters are read, and from each start there is a span within
    those bounds. `jumps` has the segments that the next one does not follow: each with the one that
    does, or with None.
    """

    segments: Sequence[Segment]
    starts: Sequence[int]
    min: int
    max: int | None
    jumps: Mapping[int, int | None]

    @property
    def is_counted(self) -> bool:
        return self.min > 0 or self.max is not None


@dataclass(frozen=True, eq=False, slots=True)
class Seq(Expr):
    parts: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Alt(Expr):
    options: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Repeat(Expr):
    """From `min` to `max` matches of `body`. A nullable body always has `min` 0."""

    body: Expr
    min: int
    max: int | None


Edges = tuple[tuple[tuple[Expr, int], ...], ...]


@dataclass(frozen=True, eq=False, slots=True)
class Machine(Expr):
    """An automaton that starts in state 0, with `edges[state]` as (label, target) pairs.

    Labels are any nodes, and every state lies on a path to one of `finals`. An explicit DFA is the
    case where labels are disjoint code-point sets. `min` and `max` bound the number of edges taken;
    a machine with bounds has no nullable label. Build one with `machines.machine`.
    """

    edges: Edges
    finals: frozenset[int]
    min: int
    max: int | None

    @property
    def is_counted(self) -> bool:
        return self.min > 0 or self.max is not None


@dataclass(frozen=True, eq=False, slots=True)
class Except(Expr):
    """`char* end`, other than `word end` for each of `words`: a key that is not a declared one.

    No match of `char` starts with the character `end`, and each word is a run of such matches.
    """

    char: Expr
    end: str
    words: tuple[str, ...]


class Marks(NamedTuple):
    """The punctuation between the keys and values of `Members`."""

    opening: Expr
    colon: Expr
    after_value: Expr
    separator: Expr


# A key, its value, and whether it is required.
Entry = tuple[str, Expr, bool]


@dataclass(frozen=True, eq=False, slots=True)
class Members(Expr):
    """The inside of an object: nothing, or `opening` and then members with `separator` between.

    Each entry gives one member, `key colon value after_value`, which comes at most once. `free` is
    a whole member that comes any number of times. If `is_ordered` they come as listed, with the
    free ones last. Otherwise they come in any order, and `min` and `max` may bound their number.
    Build one with `members.members`.
    """

    entries: tuple[Entry, ...]
    free: Expr
    marks: Marks
    is_ordered: bool
    min: int
    max: int | None


@dataclass(frozen=True, eq=False, slots=True)
class Fallback(Expr):
    """`body`, which needs the matcher's memory. An export writes `subset` in its place."""

    body: Expr
    subset: Expr


class Need(NamedTuple):
    """Why values must differ. With no `keyword`, a repeat is valid, and is refused as useless."""

    # The keyword that a repeat would break, with its place.
    keyword: str = ""
    # Whether an export, which cannot stop repeats, is refused for that.
    is_strict: bool = False
    # Where a minimum demands more values: an unused one of at most so many bytes always exists.
    spare_bytes: int = 0
    # False only for keys, and only where a new one can always be found.
    can_run_out: bool = True


@dataclass(frozen=True, eq=False, slots=True)
class Distinct(Expr):
    """An item that differs from the earlier ones of its JSON array, or such a key of an object.

    A key's `body` starts after the opening quote. Whoever builds one sees to it that the values
    cannot run out while the grammar demands another.
    """

    body: Expr
    is_key: bool
    need: Need


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Rule(Expr):
    """A named node, which is shared rather than copied and may refer to itself.

    Names are hints for people and need not be unique. No rule reaches itself without reading text.
    """

    name: str
    body: Expr
    # Set if it writes one value, such as a "date", that a source may spell in another way.
    kind: str = ""

    def define(self, body: Expr) -> None:
        """Give a rule from `declare` its body."""
        object.__setattr__(self, "body", body)

    def __repr__(self) -> str:
        return f"Rule({self.name!r})"


@dataclass(frozen=True, eq=False, slots=True)
class Placeholder(Expr):
    """A quote that has no source yet. `wanted` is a `Quotation`, or the rule of a quoted value."""

    wanted: Any


Node = TypeVar("Node", bound=Expr)
# A `WeakValueDictionary` runs Python code for each entry, which slows compiling.
_interned: dict[int, ref[Any]] = {}


def interned(kind: type[Node], *fields: Any) -> Node:
    # Keyed by hash alone: a key that held the fields would keep a recursive grammar alive for ever.
    key = hash((kind, fields))
    known = _interned.get(key)
    node: Node | None = known() if known else None
    if type(node) is not kind or _field_reader(kind.__match_args__)(node) != fields:
        node = kind(*fields)
        _interned[key] = ref(node, partial(_interned.pop, key))
    return node


@cache
def _field_reader(names: tuple[str, ...]) -> Callable[[Any], Any]:
    return attrgetter(*names)


EMPTY: Expr = interned(Text, True, "")
NOTHING: Expr = interned(Alt, False, ())
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_encodable(value: str) -> bool:
    """Whether a string has a UTF-8 form, which a lone surrogate does not."""
    return value.isascii() or not _SURROGATE.search(value)


def text(value: str) -> Expr:
    return interned(Text, not value, value) if is_encodable(value) else NOTHING


def chars(ranges: Ranges) -> Expr:
    if not ranges:
        return NOTHING
    if ranges[0][0] == ranges[-1][1]:
        return text(chr(ranges[0][0]))
    return interned(Chars, False, ranges)


def words(values: Iterable[str]) -> Expr:
    unique = tuple(filter(is_encodable, dict.fromkeys(values)))
    if len(unique) < 2:
        return text(unique[0]) if unique else NOTHING
    return interned(Words, "" in unique, unique)


def seq(*parts: Expr) -> Expr:
    flat: list[Expr] = []
    nullable = True
    for part in parts:
        if part is NOTHING:
            return NOTHING
        if type(part) is Seq:
            spend_linear(len(part.parts) // 16)
            flat += part.parts
        elif part is not EMPTY:
            flat.append(part)
        nullable = nullable and part.nullable
    if len(flat) < 2:
        return flat[0] if flat else EMPTY
    return interned(Seq, nullable, tuple(flat))


def alt(*options: Expr) -> Expr:
    flat: dict[Expr, None] = {}
    for option in options:
        if type(option) is Alt:
            spend_linear(len(option.options) // 2)
            flat.update(dict.fromkeys(option.options))
        else:
            flat[option] = None
    if len(flat) < 2:
        return next(iter(flat), NOTHING)
    singles = {option: ranges for option in flat if (ranges := single_characters(option))}
    if len(singles) > 1:
        others = (option for option in flat if option not in singles)
        return alt(chars(charset.union(*singles.values())), *others)
    return interned(Alt, any(option.nullable for option in flat), tuple(flat))


def repeat(body: Expr, low: int = 0, high: int | None = None) -> Expr:
    if high is not None and low > high:
        return NOTHING
    if body is NOTHING:
        return NOTHING if low else EMPTY
    if high == 0 or body is EMPTY:
        return EMPTY
    if high == 1 and (low == 1 or body.nullable):
        return body
    if type(body) is Repeat and _totals_are_contiguous(body, low, high):
        return repeat(body.body, low * body.min, high and body.max and high * body.max)
    low, high = checked_counts(0 if body.nullable else low, high)
    return interned(Repeat, low == 0, body, low, high)


def _totals_are_contiguous(inner: Repeat, low: int, high: int | None) -> bool:
    """Whether repeats of a repeat skip no total, so that one counter can do for both."""
    if low == high or inner.min <= 1:
        return True
    return low > 0 and (inner.max is None or low * inner.max + 1 >= (low + 1) * inner.min)


def optional(body: Expr) -> Expr:
    return repeat(body, 0, 1)


def excepting(char: Expr, end: str, excluded: Iterable[str]) -> Expr:
    unique = tuple(filter(is_encodable, dict.fromkeys(excluded)))
    if not unique:
        return seq(repeat(char), text(end))
    if char is NOTHING:
        return NOTHING if "" in unique else text(end)
    return interned(Except, False, char, end, unique)


def fallback(body: Expr, subset: Expr) -> Expr:
    if body is subset or body is NOTHING:
        return subset
    return interned(Fallback, body.nullable, body, subset)


def distinct(body: Expr, need: Need, *, is_key: bool = False) -> Expr:
    return NOTHING if body is NOTHING else interned(Distinct, False, body, is_key, need)


def rule(name: str, body: Expr, kind: str = "") -> Expr:
    return NOTHING if body is NOTHING else interned(Rule, body.nullable, name, body, kind)


def declare(name: str, nullable: bool = False, kind: str = "") -> Rule:
    """A rule to `define` later, for recursion. Pass the finished grammar through `rewrite.trim`."""
    return Rule(nullable, name, NOTHING, kind)


def single_characters(node: Expr) -> Ranges:
    """The set that a node stands for if it is one code point long, or else the empty set."""
    if type(node) is Chars:
        return node.ranges
    if type(node) is Text and len(node.text) == 1:
        return ((ord(node.text), ord(node.text)),)
    return ()


def may_write(root: Expr, character: str) -> bool:
    """Whether some leaf of a grammar holds a character."""
    return any(
        charset.contains(single_characters(node), ord(character))
        or (type(node) is Text and character in node.text)
        or (type(node) is Words and character in "".join(node.words))
        for node in descendants(root)
    )


def has_rules(root: Expr) -> bool:
    return any(type(node) is Rule for node in descendants(root))


def checked_counts(low: int, high: int | None) -> tuple[int, int | None]:
    """Bounds that fit a 32-bit counter. No text is long enough to tell a larger maximum apart."""
    if low > MAX_COUNT:
        raise LimitError.past(MAX_COUNT, "required repeats")
    return low, None if high is None else min(high, MAX_COUNT)


def children(node: Expr) -> Iterable[Expr]:
    match node:
        case Text() | Chars():
            return ()
        case Seq():
            return node.parts
        case Rule() | Repeat() | Distinct():
            return (node.body,)
        case Alt():
            return node.options
        case Members():
            return (*[value for _, value, _ in node.entries], node.free, *node.marks)
        case Machine():
            return dict.fromkeys(label for edges in node.edges for label, _ in edges)
        case Except():
            return (node.char,)
        case Fallback():
            return node.body, node.subset
    return ()


def size(root: Expr) -> int:
    """The nodes that `root` reaches, and the references between them."""
    return sum(1 + len(tuple(children(node))) for node in descendants(root))


def descendants(root: Expr, *, inside: Callable[[Expr], Iterable[Expr]] = children) -> list[Expr]:
    """Every node that `root` reaches, itself first, each once and in a fixed order."""
    found = [root]
    seen = {root}
    for node in found:
        for child in inside(node):
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def leading_parts(parts: Sequence[Expr]) -> list[Expr]:
    """The parts of a sequence that can hold its first character."""
    count = next((i for i, part in enumerate(parts, 1) if not part.nullable), len(parts))
    return list(parts[:count])


class FirstCharacters(dict[Expr, Ranges]):
    """For each node of a grammar without recursion, the characters that its texts start with.

    It gives all characters for a node that it cannot look into, such as a lookahead. Of a machine,
    it sees only the first edges.
    """

    def __missing__(self, node: Expr) -> Ranges:
        spend_linear(4)
        match node:
            case Chars():
                first = node.ranges
            case Text():
                first = charset.of(node.text[:1])
            case Words():
                first = charset.of({word[0] for word in node.words if word})
            case Seq():
                first = self.of_any(leading_parts(node.parts))
            case Machine():
                first = self.of_any(label for label, _ in node.edges[0])
            case Alt() | Repeat() | Rule():
                first = self.of_any(children(node))
            case _:
                first = charset.ANY
        self[node] = first
        return first

    def of_any(self, options: Iterable[Expr]) -> Ranges:
        return charset.union(*map(self.__getitem__, options))


ANY_CHARACTER = chars(charset.ANY)
ANY_TEXT = repeat(ANY_CHARACTER)
