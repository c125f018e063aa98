"""Left-factors the options that start alike, so that llama.cpp follows one at a time.

llama.cpp keeps a stack for each option still in the running, and passes the whole vocabulary
through each. Where look-alike options recurse, the stacks double at every level.

Options *clash* if they can start with the same character. To *open* a rule is to put its options in
its place, which is done only where it clashes:

    pet ::= cat | "cow"      opened:    pet ::= "cat" name | "cow"
    cat ::= "cat" name       factored:  pet ::= "c" ("at" name | "ow")

This is a subset construction whose letters are items: a state is a set of what remains of some
options.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    Starts,
    atom_of,
    characters,
    reachable,
    recursions,
    unfolded,
)
from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.graphs import postorder
from llamarail._grammar.limits import spend, steps_left
from llamarail._grammar.nodes import Chars


class _Effort(NamedTuple):
    """How far one choice may go in opening rules."""

    states: int
    # Of those states, how many may open any one recursive rule.
    reopenings: int
    # The items in all the options that opening gives.
    items: int


_LEAST = _Effort(states=1, reopenings=1, items=2_000)
_ORDINARY = _Effort(states=24, reopenings=1, items=30_000)
_UTMOST = _Effort(states=2_000, reopenings=50, items=200_000)
# Once factoring has used this share of the steps that it found left, choices get the least effort.
_SHARE_FOR_OPENING = 0.35

# Each distinct first item of some options, with what follows it in them.
_Rests = dict[Item, dict[Option, None]]


@dataclass(slots=True)
class _Choice:
    """One production of the source, and the effort spent on the states that grow from it."""

    name: str
    recursion: int | None
    states: int = 0
    items: int = 0
    opened: dict[Production, int] = field(default_factory=dict)


def factored(source: Production) -> tuple[Production, list[str]]:
    """The new root, and the names of the recursive rules whose options still clash."""
    recursion = recursions(source)
    attempt = _Factoring(source, recursion, {})
    while attempt.undefined and not (attempt.ambiguous and attempt.has_used_its_share()):
        attempt.define_next()
    if attempt.ambiguous:  # Leave those as they were written, not half unrolled.
        attempt = _Factoring(source, recursion, attempt.ambiguous)
        while attempt.undefined:
            attempt.define_next()
    return attempt.root, list(dict.fromkeys(attempt.ambiguous.values()))


class _Factoring:
    def __init__(
        self, source: Production, recursion: dict[Production, int], ambiguous: dict[int | None, str]
    ) -> None:
        # The recursions that were given up on, each with the rule where that happened.
        self.ambiguous = ambiguous
        self._recursion: dict[Item, int] = dict(recursion.items())
        self._starts = Starts()
        self._firsts: dict[Production, Ranges] = {}
        self._copies: dict[Item, Production] = {}
        self._states: dict[tuple[frozenset[Option], bool], Production] = {}
        self._suffixes: dict[frozenset[Option], Production] = {}
        self._suffix_set: set[Production] = set()
        # The name of the opened rule that an option came from, to name its new production after.
        self._branch_names: dict[Option, str] = {}
        self.undefined: deque[tuple[Production, list[Option], _Choice]] = deque()
        self._steps_to_finish = sum(_steps_to_write(p.options) for p in reachable(source))
        self._reserve = steps_left() * (1 - _SHARE_FOR_OPENING)
        self.root = self._copy(source)

    def define_next(self) -> None:
        production, options, choice = self.undefined.popleft()
        if production.is_sealed or len(options) == 1 or self._is_short_of_steps(choice):
            spend(3 + len(options) + sum(map(len, options)) // 4)
            production.options = [self._copy_option(option) for option in options]
        else:
            production.options = self._factor(options, choice)
            self._steps_to_finish += _steps_to_write(production.options) - _steps_to_write(options)

    def has_used_its_share(self) -> bool:
        return steps_left() < self._reserve

    def _is_short_of_steps(self, choice: _Choice) -> bool:
        """Whether only enough steps are left to write the grammar as it stands.

        Choices are taken breadth first, so those left unmerged are the small ends of a large trie.
        """
        if choice.recursion is not None and choice.recursion not in self.ambiguous:
            return False  # A clash that is left here must be found, and warned of.
        return steps_left() < self._steps_to_finish

    def _copy(self, source: Production) -> Production:
        if source not in self._copies:
            copy = Production(source.name, [], source.is_named, source.is_sealed)
            copy.summary = source.summary and self._copy(source.summary)
            self._copies[source] = copy
            choice = _Choice(source.name, self._recursion.get(source))
            self.undefined.append((copy, source.options, choice))
        return self._copies[source]

    def _copy_option(self, option: Option) -> Option:
        return tuple([self._copies.get(item) or self._copy_item(item) for item in option])

    def _copy_item(self, item: Item) -> Item:
        if isinstance(item, Loop) and isinstance(item.body, Production):
            return Loop(self._copy(item.body), item.min, item.max)
        return self._copy(item) if isinstance(item, Production) else item

    def _state(self, members: Collection[Option], choice: _Choice) -> Option:
        """What stands for any of these options in the result. Equal sets share a production."""
        options = list(members)
        is_single = len(options) == 1
        if is_single and _is_short(options[0]):
            return self._copy_option(options[0])
        _charge(options)
        key = (frozenset(options), self._multiplies(options, choice))
        if key not in self._states:
            name = self._branch_names.get(options[0]) if is_single else None
            state = Production(name or choice.name, is_named=bool(name) and len(options[0]) > 2)
            self._states[key] = state
            self._steps_to_finish += _steps_to_write(options)
            self.undefined.append((state, options, choice))
        return (self._states[key],)

    def _factor(self, options: list[Option], choice: _Choice) -> list[Option]:
        result: list[Option] = []
        opened: set[Item] = set()
        groups = self._clashing(options)[::-1]
        while groups:
            group = groups.pop()
            if len(group) == 1:
                result.append(self._state(group, choice))
                continue
            _charge(group)
            rests = _by_first_item(group)
            if len(rests) == 1 or not any(isinstance(h, Production | Loop) for h in rests):
                result += self._merge(rests, choice)
            elif (last := group[0][-1]) in self._suffix_set and all(o[-1] is last for o in group):
                before = self._state([option[:-1] for option in group], choice)
                result.append((*before, self._copy_item(last)))
            elif heads := self._heads_to_open(rests, group, choice):
                opened.update(heads)
                groups += self._clashing(self._open(heads, rests, choice))[::-1]
            else:
                result += self._merge(rests, choice)
                if self._multiplies(group, choice) and not self._only_keys_clash(rests):
                    self.ambiguous.setdefault(choice.recursion, choice.name)
        choice.states += bool(opened)
        for head in opened:
            if isinstance(head, Production):
                choice.opened[head] = choice.opened.get(head, 0) + 1
        return list(dict.fromkeys(result))

    def _merge(self, rests: _Rests, choice: _Choice) -> list[Option]:
        """One option for each first item, and for each class of first characters."""
        terminals = [head for head in rests if isinstance(head, str | Chars)]
        merged = [
            (self._copy_item(head), *self._state(rests[head], choice))
            for head in rests
            if not isinstance(head, str | Chars)
        ]
        by_suffix: dict[Option, list[Ranges]] = defaultdict(list)
        for ranges, heads in _by_first_character(terminals):
            texts = [head for head in heads if isinstance(head, str)]
            prefix = _common_prefix(texts) if len(texts) == len(heads) else ""
            following: dict[Option, None] = {}
            for head in heads:
                spend(1 + len(rests[head]) + (len(head) // 256 if isinstance(head, str) else 0))
                unread = head[len(prefix) or 1 :] if isinstance(head, str) else ""
                for rest in rests[head]:
                    after = (unread, *rest) if unread else rest
                    following[after] = None
                    self._pass_name((head, *rest), after)
            if prefix and len(following) == 1:
                merged.append(self._state([(heads[0], *next(iter(rests[heads[0]])))], choice))
            elif len(prefix) > 1:
                merged.append((prefix, *self._state(following, choice)))
            else:
                by_suffix[self._state(following, choice)].append(ranges)
        return merged + [(characters(charset.union(*s)), *rest) for rest, s in by_suffix.items()]

    def _heads_to_open(self, rests: _Rests, group: list[Option], choice: _Choice) -> list[Item]:
        multiplies = self._multiplies(group, choice) and not self._only_keys_clash(rests)
        effort = _UTMOST if multiplies else _ORDINARY
        if choice.recursion in self.ambiguous or self.has_used_its_share():
            effort, multiplies = _LEAST, False
        if choice.states >= effort.states or choice.items >= effort.items:
            return []

        def is_worth_opening(head: Production | Loop) -> bool:
            if isinstance(head, Loop):
                return multiplies
            if head.is_lexeme or head.excluded:
                return multiplies
            if head.is_named and head in self._recursion:
                return effort is not _LEAST and choice.opened.get(head, 0) < effort.reopenings
            return not head.is_sealed

        heads = [h for h in rests if isinstance(h, Production | Loop) and is_worth_opening(h)]
        # A rule that another one starts with may turn out to be common to both.
        spend(sum(1 + len(unfolded(head)) // 4 for head in heads))
        inner = {option[0] for head in heads for option in unfolded(head) if option}
        outer: list[Item] = [head for head in heads if head not in inner]
        return [head for head in outer if _is_union(head)] or outer

    def _open(self, heads: list[Item], rests: _Rests, choice: _Choice) -> list[Option]:
        options: list[Option] = []
        chosen = set(heads)
        # The options of recursive rules. Two rules may share one, which then has both suffixes.
        nested: dict[Option, dict[Option, None]] = defaultdict(dict)
        for head, following in rests.items():
            if head not in chosen or not isinstance(head, Production | Loop):
                options += [(head, *rest) for rest in following]
                continue
            rule = head if isinstance(head, Production) and head.is_named else None
            starts = self._without_skips(unfolded(head))
            items = len(starts) * sum(map(len, following)) + len(following) * sum(map(len, starts))
            spend(len(starts) * len(following) + items // 8)
            for start in starts:
                if rule and () in following:
                    self._branch_names[start] = rule.name
                if rule in self._recursion and list(following) != [()]:
                    nested[start].update(following)
                    continue
                for rest in following:
                    options.append((*start, *rest))
                    self._pass_name((head, *rest), options[-1])
        options += [(*start, self._suffix(after, choice)) for start, after in nested.items()]
        choice.items += sum(map(len, options))
        return options

    def _without_skips(self, options: list[Option]) -> list[Option]:
        """The options, with those that only call an unnamed production replaced by its own.

        This opens a run of optional keys at once, where it would otherwise take a round for each.
        """

        def skips(option: Option) -> list[Option]:
            only = option[0] if len(option) == 1 else None
            if not isinstance(only, Production) or only.is_named or only.is_sealed:
                return []
            return [] if only.excluded else only.options

        reached = list(postorder(options, skips))
        _charge(reached)
        return [option for option in reached if not skips(option)]

    def _suffix(self, rests: Collection[Option], choice: _Choice) -> Production:
        """What follows an opened recursive rule, as one item that can be split off again."""
        key = frozenset(rests)
        if key not in self._suffixes:
            suffix = self._suffixes[key] = Production(choice.name, list(rests))
            self._suffix_set.add(suffix)
            if choice.recursion is not None and any(self._recurses(r, choice) for r in rests):
                self._recursion[suffix] = choice.recursion
        return self._suffixes[key]

    def _pass_name(self, option: Option, remainder: Option) -> None:
        if name := self._branch_names.get(option):
            self._branch_names[remainder] = name

    def _recurses(self, option: Option, choice: _Choice) -> bool:
        return choice.recursion in map(self._recursion.get, map(atom_of, option))

    def _multiplies(self, options: list[Option], choice: _Choice) -> bool:
        """Whether two of the options can come back to this same choice."""
        if choice.recursion is None or len(options) < 2:
            return False
        recursive = (option for option in options if self._recurses(option, choice))
        return len(list(islice(recursive, 2))) == 2

    def _only_keys_clash(self, rests: _Rests) -> bool:
        """Whether the clash is only that of declared keys with a free key or with later keys."""
        others = [h for h in rests if not (isinstance(h, Production) and h.is_sealed)]
        rules = [head for head in others if not isinstance(head, str)]
        if len(others) == 1 or not rules:
            return True
        if len(rules) > 1 or not isinstance(rules[0], Production):
            return False
        excluded = rules[0].excluded
        texts = [text for text in others if isinstance(text, str)]
        spend(sum(1 + len(text) // 8 + len(text) ** 2 // 4096 for text in texts))
        return all(any(text[:end] in excluded for end in range(1, len(text) + 1)) for text in texts)

    def _clashing(self, options: list[Option]) -> list[list[Option]]:
        """Groups of options, such that no two groups can start with the same character."""
        _charge(options)
        by_first: dict[Ranges, list[Option]] = defaultdict(list)
        for option in dict.fromkeys(options):
            by_first[self._first(option)].append(option)
        spend(6 + 2 * len(by_first) + sum(map(len, by_first)) // 2)
        parents = list(range(len(by_first)))  # Union-find, over the sets of first characters.

        def find(index: int) -> int:
            while parents[index] != index:
                parents[index] = parents[parents[index]]
                index = parents[index]
            return index

        reach, holder = -1, 0
        for low, high, index in sorted((*r, i) for i, first in enumerate(by_first) for r in first):
            if low <= reach:
                parents[find(index)] = find(holder)
            if high > reach:
                reach, holder = high, index
        groups: dict[int, list[Option]] = defaultdict(list)
        empty: list[list[Option]] = []
        for index, (first, members) in enumerate(by_first.items()):
            if first:
                groups[find(index)] += members
            else:
                empty.append([()])
        return [*groups.values(), *empty]

    def _first(self, option: Option) -> Ranges:
        if option and isinstance(option[0], str):
            return _first_of_terminal(option[0])
        sets = [self._first_of(atom_of(item)) for item in self._starts.items(option)]
        spend(1 + len(sets) // 2 + sum(map(len, sets)) // 32)
        return sets[0] if len(sets) == 1 else charset.union(*sets)

    def _first_of(self, item: str | Chars | Production) -> Ranges:
        if not isinstance(item, Production):
            return _first_of_terminal(item)
        if item not in self._firsts:
            for production in postorder([item], self._starts.callees, self._firsts):
                self._firsts[production] = charset.union(*set(map(self._first, production.options)))
        return self._firsts[item]


def _steps_to_write(options: list[Option]) -> int:
    """About what the later passes take for a production with these options."""
    return 35 + 7 * len(options) + 4 * sum(map(len, options))


def _charge(options: list[Option]) -> None:
    """Pay for a pass that hashes or copies the options."""
    spend(2 + len(options) + sum(map(len, options)) // 8)


def _is_short(option: Option) -> bool:
    """Whether it is one item, or one character and an item: an edge of an automaton."""
    if len(option) != 2:
        return len(option) < 2
    return isinstance(option[0], Chars) or (isinstance(option[0], str) and len(option[0]) == 1)


def _common_prefix(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    prefix = next((first[:i] for i, letter in enumerate(first) if letter != last[i]), first)
    spend(len(prefix) // 16)
    return prefix


def _first_of_terminal(item: str | Chars) -> Ranges:
    return ((ord(item[0]), ord(item[0])),) if isinstance(item, str) else item.ranges


def _by_first_item(options: list[Option]) -> _Rests:
    rests: _Rests = defaultdict(dict)
    for option in options:
        rests[option[0]][option[1:]] = None
    return rests


def _by_first_character(terminals: list[str | Chars]) -> list[tuple[Ranges, list[str | Chars]]]:
    """The fewest classes of characters, each with the terminals that can start with all of it."""
    by_first = defaultdict(list)
    for terminal in terminals:
        by_first[_first_of_terminal(terminal)].append(terminal)
    if len(by_first) < 2:
        return list(by_first.items())
    classes, members = charset.partition(list(by_first))
    holders: dict[int, list[str | Chars]] = defaultdict(list)
    for heads, symbols in zip(by_first.values(), members, strict=True):
        for symbol in symbols:
            holders[symbol] += heads
    return [(classes[symbol], heads) for symbol, heads in holders.items()]


def _is_union(item: Item) -> bool:
    """Whether it is a rule with branches, or passes on to another. Such rules open first."""
    if not isinstance(item, Production):
        return False
    is_alias = any(
        len(option) == 1 and isinstance(option[0], Production) for option in item.options
    )
    return is_alias or (item.is_named and len(item.options) > 1)
