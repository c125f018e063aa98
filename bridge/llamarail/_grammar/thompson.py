"""Thompson's construction, for a grammar without recursion."""

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import check_states, spend
from llamarail._grammar.lookaround import Ahead, Behind, ahead
from llamarail._grammar.machines import unrolled
from llamarail._grammar.nodes import (
    ANY_TEXT,
    Alt,
    Chars,
    Except,
    Expr,
    Machine,
    Repeat,
    Rule,
    Seq,
    Text,
    Words,
)

# From ANY_SUFFIX every text matches. Its epsilon moves go to MATCH, and to READ_ANY, which returns.
MATCH, READ_ANY, ANY_SUFFIX = range(3)


class Thompson:
    """An NFA whose states either read one character or have epsilon moves.

    A counted repeat is unrolled into copies of its body. In `x{0,3}`, whatever can match from the
    third copy can also match from the first, which has more rounds left. `copies` records this, so
    that a subset need keep only the first. Otherwise `.*a.{0,50}b` would have 2**50 subsets.
    """

    def __init__(self, root: Expr) -> None:
        self.epsilons: list[list[int]] = [[], [], [MATCH, READ_ANY]]
        # The number of the set that a state reads, and the state after that.
        self.reads: dict[int, tuple[int, int]] = {READ_ANY: (0, ANY_SUFFIX)}
        self.set_numbers: dict[Ranges, int] = {charset.ANY: 0}
        # The state that a state is a copy of, and the copy's rank in each repeat around it.
        self.copies: dict[int, tuple[int, tuple[int, ...]]] = {}
        # Whether a state's lookahead is positive, and the state at which its body starts.
        self.lookaheads: dict[int, tuple[bool, int]] = {}
        # Whether a state's lookbehind is positive, and its index into `searches`.
        self.lookbehinds: dict[int, tuple[bool, int]] = {}
        # The body of each lookbehind, and how many others it lies within.
        self._behind: dict[tuple[Expr, int], int] = {}
        self._depth = 0
        self.start = self._build(root, MATCH)
        # Where a search for each body starts. A body comes before those that lie within it.
        self.searches: list[int] = []
        while len(self.searches) < len(self._behind):
            self._depth += 1
            for body, _ in list(self._behind)[len(self.searches) :]:
                self.searches.append(self._build(nodes.seq(ANY_TEXT, body), MATCH))

    def _state(self, *epsilons: int) -> int:
        self.epsilons.append(list(epsilons))
        check_states(len(self.epsilons) // 4)
        spend(1)
        return len(self.epsilons) - 1

    def _read(self, ranges: Ranges, then: int) -> int:
        state = self._state()
        self.reads[state] = (self.set_numbers.setdefault(ranges, len(self.set_numbers)), then)
        return state

    def _spell(self, word: str, then: int) -> int:
        for point in map(ord, reversed(word)):
            then = self._read(((point, point),), then)
        return then

    def _build(self, node: Expr, then: int) -> int:
        """Add the states that match `node` and go on to `then`. Returns the first."""
        match node:
            case Text():
                return self._spell(node.text, then)
            case Chars():
                return self._read(node.ranges, then)
            case Words():
                return self._state(*[self._spell(word, then) for word in node.words])
            case Seq():
                for part in reversed(node.parts):
                    then = self._build(part, then)
                return then
            case Alt():
                return self._state(*[self._build(option, then) for option in node.options])
            case Repeat():
                return self._build_repeat(node, then)
            case Rule():
                return self._build(node.body, then)
            case Machine() if node.is_counted:
                return self._build(unrolled(node), then)
            case Machine():
                states = [self._state(*[then] * (i in node.finals)) for i in range(len(node.edges))]
                for state, row in zip(states, node.edges, strict=True):
                    self.epsilons[state] += [self._build(label, states[to]) for label, to in row]
                return states[0]
            case Except():
                is_free = ahead(nodes.words(word + node.end for word in node.words), False)
                key = nodes.seq(is_free, nodes.repeat(node.char), nodes.text(node.end))
                return self._build(key, then)
            case Ahead():
                state = self._state(then)
                self.lookaheads[state] = (node.positive, self._build(node.body, ANY_SUFFIX))
                return state
            case Behind():
                state = self._state(then)
                search = self._behind.setdefault((node.body, self._depth), len(self._behind))
                self.lookbehinds[state] = (node.positive, search)
                return state
        raise TypeError(node)

    def _build_repeat(self, node: Repeat, then: int) -> int:
        if (then == ANY_SUFFIX and not node.min) or (then == MATCH and node is ANY_TEXT):
            return ANY_SUFFIX
        # Copies are built from the last to the first, and all from a new state, so they are alike.
        start = after = self._state(then)
        first = len(self.epsilons)
        if node.max is None or then == ANY_SUFFIX:
            start = self._build(node.body, after)
            self.epsilons[after].append(start)
            for _ in range(node.min - 1):
                start = self._build(node.body, start)
            self._rank(first, range(node.min, 0, -1))  # Fewer required rounds left rank higher.
            return start if node.min else after
        for _ in range(node.max - node.min):
            start = self._state(self._build(node.body, start), after)
        self._rank(first, range(node.max - node.min))
        for _ in range(node.min):
            start = self._build(node.body, start)
        return start

    def _rank(self, first: int, ranks: range) -> None:
        """Note that the states from `first` on are copies of one body, one for each rank.

        A copy of higher rank matches every text that one of lower rank does.
        """
        if len(ranks) < 2 or first == len(self.epsilons):
            return
        size = (len(self.epsilons) - first) // len(ranks)
        spend(size * len(ranks) // 4)
        for state in range(first, first + size):
            if state in self.reads:
                original, inner = self.copies.get(state, (state, ()))
                for copy, rank in zip(range(state, len(self.epsilons), size), ranks, strict=True):
                    self.copies[copy] = (original, (*inner, rank))
