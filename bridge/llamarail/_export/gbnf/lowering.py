"""Turns the grammar's nodes into productions."""

from collections import defaultdict
from functools import cache
from itertools import chain

from llamarail._export.gbnf.ambiguity import Disambiguator
from llamarail._export.gbnf.counted_machines import MAX_ALTERNATIVES, CountedMachine
from llamarail._export.gbnf.productions import (
    Option,
    Production,
    Verbatim,
    characters,
    joined,
    looped,
)
from llamarail._gbnf.nonempty import empty_moves, without_empty_loops
from llamarail._grammar import charset, nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.graphs import postorder
from llamarail._grammar.limits import spend_linear
from llamarail._grammar.nodes import (
    Alt,
    Chars,
    Edges,
    Except,
    Expr,
    Machine,
    Repeat,
    Rule,
    Seq,
    Text,
    Words,
)
from llamarail._grammar.tokens import Token

# Factoring merges each optional key with those after it, which for n keys costs n * n. A sealed
# production after every so many keys stops it.
_KEYS_PER_TRIE = 128


def lower(grammar: Expr, *, disambiguate: bool = True, summarize: bool = False) -> Production:
    """With `summarize`, the rules of a large table get a `Production.summary`."""
    return _Lowering(disambiguate, summarize).root(without_empty_loops(grammar))


class _Lowering:
    def __init__(self, disambiguate: bool, summarize: bool) -> None:
        self._disambiguator = Disambiguator()
        self._disambiguate = disambiguate
        self._summarize = summarize
        self._alternatives_left = MAX_ALTERNATIVES
        self._done: dict[Expr, Option] = {}
        self._undefined: list[tuple[Rule, Production]] = []
        self._counted: dict[tuple[Edges, frozenset[int]], CountedMachine] = {}
        self._free_keys = cache(_FreeKeys)
        self._name = "root"

    def root(self, grammar: Expr) -> Production:
        root = Production("root", self._options(grammar), is_named=True)
        is_pattern = self._disambiguator.is_pattern
        for rule, production in self._undefined:
            self._name = rule.name
            production.options = self._options(rule.body)
            production.is_lexeme = is_pattern(rule.body) and not is_pattern(rule)
        return root

    def _options(self, node: Expr) -> list[Option]:
        match node:
            case Alt():
                return [option for branch in node.options for option in self._options(branch)]
            case Words():
                spend_linear(len(node.words) // 2)
                return [(word,) if word else () for word in node.words]
        return [self._lower(node)]

    def _lower(self, node: Expr) -> Option:
        if node not in self._done:
            spend_linear(6)
            shape = self._disambiguator.unambiguous(node) if self._disambiguate else node
            self._done[node] = self._build(shape)
        return self._done[node]

    def _build(self, node: Expr) -> Option:
        match node:
            case Text():
                return (node.text,) if node.text else ()
            case Chars():
                return (node,)
            case Seq():
                return joined(chain.from_iterable(map(self._lower, node.parts)))
            case Repeat():
                return looped(self._lower(node.body), node.min, node.max, self._name)
            case Machine():
                return (self._counted_machine(node) if node.is_counted else self._states(node)[0],)
            case Except():
                return (self._free_keys(node.char, node.end).other_than(node.words, self._name),)
            case Token():
                return (Production("token", [(Verbatim(node),)], is_sealed=True),)
            case Rule():
                self._undefined.append((node, Production(node.name, is_named=True)))
                return (self._undefined[-1][1],)
        return (Production(self._name, self._options(node)),)

    def _states(self, node: Machine) -> list[Production]:
        """A production for each state of an automaton, whatever the bounds on its length."""
        spend_linear(sum(6 + 4 * len(row) for row in node.edges))
        states = [Production(self._name) for _ in node.edges]
        skipped_to = list(states)
        run: dict[int, int] = {}
        for state in postorder(range(len(states)), lambda at: empty_moves(node, at)):
            run[state] = 1 + max((run[target] for target in empty_moves(node, state)), default=0)
            if run[state] % _KEYS_PER_TRIE == 0:
                skipped_to[state] = Production(self._name, [(states[state],)], is_sealed=True)
        for number, (production, row) in enumerate(zip(states, node.edges, strict=True)):
            for label, target in _merged_by_target(row):
                after = (skipped_to if label.nullable else states)[target]
                production.options.append((*self._lower(label), after))
            production.options += [()] * (number in node.finals)
        return states

    def _counted_machine(self, node: Machine) -> Production:
        key = (node.edges, node.finals)
        if key not in self._counted:
            labels = {label: self._lower(label) for label in nodes.children(node)}
            is_pattern = self._disambiguator.is_pattern(node)
            self._counted[key] = CountedMachine(node, labels, self._states(node), is_pattern)
        spend_linear(len(node.edges))
        counted = self._counted[key]
        before = counted.size
        paths = counted.between(
            node.min, node.max, self._name, self._alternatives_left, self._summarize
        )
        self._alternatives_left -= counted.size - before
        return paths


class _FreeKeys:
    """Writes `char* end` other than some words, as a trie of the words with ways out of it."""

    def __init__(self, char: Expr, end: str) -> None:
        self._dfa = determinize(nodes.repeat(char))
        self._edges = [self._dfa.edges(state) for state in range(len(self._dfa.rows))]
        self._end = end
        self._leaving: dict[tuple[int, str], Production] = {}

    def other_than(self, words: tuple[str, ...], name: str) -> Production:
        excluded = frozenset(word + self._end for word in words)
        root = Production(f"{name}-extra-key", excluded=excluded)
        pending = [(root, 0, 0, list(words))]
        for production, state, length, matching in pending:
            spend_linear(10 + len(matching) // 4)
            by_letter = defaultdict(list)
            for word in matching:
                by_letter[word[length : length + 1]].append(word)
            for letter, longer in by_letter.items():
                for ranges, target in self._edges[state]:
                    if letter and charset.contains(ranges, ord(letter)):
                        child = Production(root.name)
                        production.options.append((letter, child))
                        pending.append((child, target, length + 1, longer))
            barred = "".join(sorted(letter or self._end for letter in by_letter))
            if (leaving := self._rest(state, barred)).options:
                production.options.append((leaving,))
        return root

    def _rest(self, state: int, barred: str = "") -> Production:
        """The rest of a key, other than those that go on with a character in `barred`."""
        if (state, barred) not in self._leaving:
            spend_linear(12 * len(self._edges[state]))
            name = f"key-not-{barred}" if barred.isalnum() and len(barred) < 4 else "key-rest"
            production = self._leaving[state, barred] = Production(name)
            if state in self._dfa.finals and self._end not in barred:
                production.options.append((self._end,))
            for ranges, target in self._edges[state]:
                if allowed := charset.difference(ranges, charset.of(barred)):
                    production.options.append((characters(allowed), self._rest(target)))
        return self._leaving[state, barred]


def _merged_by_target(row: tuple[tuple[Expr, int], ...]) -> list[tuple[Expr, int]]:
    """The edges, with the single characters that lead to one state made one class."""
    merged: dict[tuple[Expr | None, int], list[Expr]] = defaultdict(list)
    for label, target in row:
        merged[None if nodes.single_characters(label) else label, target].append(label)
    return [(nodes.alt(*labels), target) for (_, target), labels in merged.items()]
