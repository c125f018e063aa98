"""Lowers a grammar to the flat byte-level program that the kernels run."""

from array import array
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from llamarail._engine.program import Counter, Memory, Program
from llamarail._engine.tokens import Bytes
from llamarail._engine.utf8 import read_character
from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import LimitError
from llamarail._grammar.machines import count_windows, distances_to
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Alt,
    Chars,
    Distinct,
    Except,
    Expr,
    Fallback,
    Machine,
    Marks,
    Members,
    Repeat,
    Rule,
    Segment,
    Seq,
    Spans,
    Text,
    Words,
    children,
    single_characters,
)
from llamarail_jit.dfa import UNBOUNDED
from llamarail_jit.instructions import (
    ACCEPT,
    BYTE_RUN,
    CALL,
    ENTER,
    FORK,
    GUARD,
    ITEM_END,
    ITEM_START,
    JUMP,
    KEY_END,
    LETTER_RUN,
    PICK,
    PLAIN_RUN,
    REPEATED,
    RETURN,
    TAKE,
    TALLY,
    TICK,
    VETO,
    size_of,
)
from llamarail_jit.tokens import PLAIN

MAX_PROGRAM_WORDS = 50_000_000
_MAX_INLINE_RANGES = 8
_FORK_HEAD = size_of(FORK)
_OPTIONAL = array("i", (FORK, 2, size_of(FORK, 2), 0))
_JUMP = array("i", (JUMP, 0))
# Each ends with the callee's address, which `lower` fills in.
_CALL = array("i", (CALL, 0))
_OPTIONAL_CALL = array("i", (FORK, 2, size_of(FORK, 2), size_of(FORK, 2) + len(_CALL))) + _CALL
# The characters of each label of a loop, the widest first.
_RUNS = {PLAIN_RUN: PLAIN, LETTER_RUN: (*charset.span("A", "Z"), *charset.span("a", "z"))}


def lower(root: Expr) -> Program:
    """Link the routines that `root` reaches behind a call to it, at address 0."""
    code = (_OPTIONAL_CALL if root.nullable else _CALL) + array("i", (ACCEPT, REPEATED))
    addresses: dict[Expr, int] = {}
    counters, free_keys, accept = [], [], code.index(ACCEPT)
    distinct: set[Memory] = set()
    placed = [(0, [(accept - 1, ref(root))])]
    for base, calls in placed:
        for position, reference in calls:
            callee: Any = reference()
            address = addresses.get(callee)
            if address is None:
                routine = _routines.get(callee)
                if routine is None:
                    routine = _routines[callee] = _Routine(callee)
                address = addresses[callee] = len(code)
                code += routine.code
                placed.append((address, routine.calls))
                if routine.thresholds:
                    counters.append(Counter(address, len(code), *routine.thresholds))
                distinct |= routine.distinct
                if routine.has_vetoes:
                    free_keys.append(address)
                if len(code) > MAX_PROGRAM_WORDS:
                    raise LimitError.past(MAX_PROGRAM_WORDS, "instructions")
            code[base + position] = address
    return Program(
        np.frombuffer(code, np.int32),
        counters,
        list(addresses.values()),
        free_keys,
        accept,
        Memory(*map(max, zip(*distinct, strict=True))) if distinct else None,
    )


class _Routine:
    """The code of one callable node. It holds only relative jumps, so it can be placed anywhere.

    Rules are callable, and so is whatever needs a count, a set of keys or a veto of its own.
    """

    def __init__(self, node: Expr) -> None:
        self.code = array("i", (ENTER,))  # `fromlist` is much faster than `extend`.
        # Weak, or a recursive rule would keep itself alive through `_routines`.
        self.calls: list[tuple[int, ref[Expr]]] = []
        # If it counts: the `first_low`, `last_low` and `first_high` of its `Counter`.
        self.thresholds: tuple[int, int, int] | None = None
        self.distinct: set[Memory] = set()
        body = node.body if type(node) is Rule else node
        self.has_vetoes = type(body) is Except
        if type(body) is Seq:
            self._emit_each(body.parts)
        elif type(body) is Except:
            self._except(body)
        elif type(body) is Members and not body.is_ordered:
            self._any_order(body)
        elif type(body) is Repeat and _is_counted(body):
            self._counted_loop(body)
        elif type(body) is Machine:
            self._machine(body)
        elif type(body) is Spans:
            self._spans(body)
        elif type(body) is Chars:
            self.code += read_character(body.ranges)
        else:
            self._emit(body)
        self.code.append(RETURN)

    def _emit(self, node: Expr) -> None:
        self._emit_each(node.parts if type(node) is Seq else (node,))

    def _emit_each(self, parts: Iterable[Expr]) -> None:
        code = self.code
        for part in parts:
            if type(part) is Text:
                code.fromlist([*part.text.encode()])
            elif type(part) is Rule or not self._emit_inline(part):
                code += _OPTIONAL_CALL if part.nullable else _CALL
                self.calls.append((len(code) - 1, ref(part)))

    def _emit_inline(self, node: Expr) -> bool:
        """Emit a node unless it must be called, and say which it was."""
        if type(node) is Chars and len(node.ranges) <= _MAX_INLINE_RANGES:
            self.code += read_character(node.ranges)
        elif type(node) is Bytes:
            self.code.fromlist([*node.data])
        elif type(node) is Alt:
            self._choice(node.options)
        elif type(node) is Seq:
            self._emit_each(node.parts)
        elif type(node) is Words:
            self._words([word.encode() for word in node.words], JUMP)
        elif type(node) is Repeat and not _is_counted(node):
            self._simple_loop(node.body, node.min, node.max)
        elif type(node) is Members and node.is_ordered:
            self._in_order(node)
        elif type(node) is Fallback:
            self._emit(node.body)
        elif type(node) is Distinct:
            self._distinct(node)
        else:
            return False
        return True

    def _fork(self, branch_count: int) -> int:
        start = len(self.code)
        self.code.fromlist([FORK, branch_count] + [0] * branch_count)
        return start

    def _optional(self) -> int:
        """A fork that goes on here, and whose second branch has no target yet."""
        self.code += _OPTIONAL
        return len(self.code) - len(_OPTIONAL)

    def _branch_here(self, fork: int, branch: int) -> None:
        self.code[fork + _FORK_HEAD + branch] = len(self.code) - fork

    def _jump(self, target: int = 0) -> int:
        start = len(self.code)
        self.code.fromlist([JUMP, target - start])
        return start

    def _jump_here(self, jumps: list[int]) -> None:
        """Make jumps that have no target yet lead here."""
        for jump in jumps:
            self.code[jump + 1] += len(self.code)

    def _choice(self, options: tuple[Expr, ...]) -> None:
        fork = self._fork(len(options))
        exits = []
        for branch, option in enumerate(options):
            self._branch_here(fork, branch)
            self._emit(option)
            exits.append(self._jump())
        self._jump_here(exits)

    def _words(self, words: list[bytes], last_op: int) -> None:
        """A branch for each word, ending in `last_op` (JUMP or VETO) to the code after them all.

        The lazy DFA merges the branches into a trie, and only as far as it is walked.
        """
        tail = size_of(last_op)
        sizes = [len(word) + tail for word in words]
        starts = list(accumulate(sizes, initial=size_of(FORK, len(words))))
        fork, size = len(self.code), starts.pop()
        self.code.fromlist([FORK, len(words), *starts])
        self.code.fromlist([*bytes(tail).join([*words, b""])])
        code = self.code
        for end in [*starts[1:], size]:
            at = end - tail
            code[fork + at], code[fork + at + 1] = last_op, size - at

    def _spans(self, node: Spans) -> None:
        """A fork to each start, and a way to return after each segment that a quote may end with.

        This chain is linear in the source, and the lazy DFA builds its suffix automaton only as far
        as it is walked. A source repeats its words, and a segment's code is the same anywhere.
        """
        codes = {segment: _segment_code(segment, node) for segment in set(node.segments)}
        blocks = list(map(codes.__getitem__, node.segments))
        for segment in node.jumps:
            blocks[segment] = blocks[segment] + _JUMP
        places = list(accumulate(map(len, blocks), initial=size_of(FORK, len(node.starts))))
        for segment, following in node.jumps.items():
            target = places[-1 if following is None else following]
            blocks[segment][-1] = target - (places[segment + 1] - len(_JUMP))
        self.code.fromlist([FORK, len(node.starts), *map(places.__getitem__, node.starts)])
        self.code.frombytes(b"".join(blocks))
        if node.min:
            self.code.fromlist([GUARD, node.min, UNBOUNDED])
        if node.is_counted:
            longest = max(segment.to_end for segment in codes)
            first_high = UNBOUNDED - 1 if node.max is None else node.max - longest
            self.thresholds = (node.min, node.min, first_high)

    def _simple_loop(self, body: Expr, low: int, high: int | None) -> None:
        """`x?`, `x*` or `x+`."""
        skip = self._jump() if low else None
        head = len(self.code)
        if high is None:
            self.code.fromlist(_loop_label(body, UNBOUNDED))
        fork = self._fork(2)
        self._branch_here(fork, 0)
        if skip is not None:
            self._jump_here([skip])
            self.code += self.code[head:fork]  # The label holds for the first round too.
        self._emit(body)
        if high is None:
            self._jump(head)
        self._branch_here(fork, 1)

    def _counted_loop(self, node: Repeat) -> None:
        high = UNBOUNDED if node.max is None else node.max
        head = len(self.code)
        if type(node.body) is Chars and node.body.ranges[-1][1] < 0x80:
            self.code.fromlist([BYTE_RUN, node.min, high])
        self.code.fromlist(_loop_label(node.body, high))
        fork = self._fork(2)
        self._branch_here(fork, 0)
        self.code.fromlist([GUARD, 0, high - 1, TICK, node.max or node.min])
        if node.body.nullable:  # A CALL must read something, so no empty round is counted.
            self.code += _CALL
            self.calls.append((len(self.code) - 1, ref(node.body)))
        else:
            self._emit(node.body)
        self._jump(head)
        self._branch_here(fork, 1)
        self.code.fromlist([GUARD, node.min, UNBOUNDED])
        self.thresholds = (node.min, node.min, high - 1)

    def _machine(self, node: Machine) -> None:
        code = self.code
        guards = self._guards(node) if node.is_counted else None
        labels = _state_labels(node, guards)
        addresses = []
        jumps = []
        for state, edges in enumerate(node.edges):
            addresses.append(len(code))
            if state in labels:
                code.fromlist(labels[state])
            ways = len(edges) + (state in node.finals)
            fork = self._fork(ways) if ways > 1 else 0
            for branch, (label, target) in enumerate(edges):
                if fork:
                    code[fork + _FORK_HEAD + branch] = len(code) - fork
                if guards:
                    low, high = guards[target]
                    code.fromlist([GUARD, low - 1, high - 1, TICK, node.max or node.min])
                if label is not EMPTY:
                    self._emit(label)
                jumps.append((len(code), target))
                code.fromlist([JUMP, 0])
            if ways > len(edges):
                if fork:
                    self._branch_here(fork, len(edges))
                code.fromlist([GUARD, node.min, UNBOUNDED, RETURN] if node.min else [RETURN])
        for jump, target in jumps:
            code[jump + 1] = addresses[target] - jump

    def _guards(self, node: Machine) -> list[tuple[int, int]]:
        """The counts at which each state may be entered."""
        guards = [(low, UNBOUNDED if high is None else high) for low, high in count_windows(node)]
        first_low = min([node.min, *(low - 1 for low, _ in guards if low > 1)])
        self.thresholds = (first_low, node.min, min(high for _, high in guards) - 1)
        return guards

    def _member(self, key: str, value: Expr, marks: Marks) -> None:
        self.code.fromlist([*key.encode()])
        self._emit_each((marks.colon, value, marks.after_value))

    def _in_order(self, node: Members) -> None:
        """A fork ahead of each optional member skips it. One after each possible last one exits."""
        code, marks, has_free = self.code, node.marks, node.free is not NOTHING
        required = [index for index, entry in enumerate(node.entries) if entry[2]]
        last = None if has_free else len(node.entries) - 1
        exits = [self._optional()] if node.nullable else []
        self._emit(marks.opening)
        for index, (key, value, is_required) in enumerate(node.entries):
            skip = None if is_required or index == last else self._optional()
            self._member(key, value, marks)
            if index != last:
                if not required or index >= required[-1]:
                    exits.append(self._optional())
                self._emit(marks.separator)
            if skip is not None:
                self._branch_here(skip, 1)
        if has_free:
            head = len(code)
            self._emit(node.free)
            exits.append(self._optional())
            self._emit(marks.separator)
            self._jump(head)
        for fork in exits:
            self._branch_here(fork, 1)

    def _any_order(self, node: Members) -> None:
        """A loop around a PICK, whose keys are the members' numbers, required ones first.

        The free member has the last branch. Its key is never taken, so that it can come again.
        Where `min` or `max` needs free members counted, each takes one of the keys after that.
        """
        code, has_free = self.code, node.free is not NOTHING
        entries = sorted(node.entries, key=itemgetter(2), reverse=True)
        required, branches = sum(map(itemgetter(2), entries)), len(entries) + has_free
        max_optional = UNBOUNDED if has_free else len(entries) - required
        if node.max is not None:
            max_optional = node.max - required
        self._emit(node.marks.opening)
        pick = len(code)
        code.fromlist([PICK, required, max_optional, branches] + [0] * branches)
        exits, first_branch = [], pick + size_of(PICK)
        for number, (key, value, _) in enumerate(entries):
            code[first_branch + number] = len(code) - pick
            self._member(key, value, node.marks)
            code.fromlist([TAKE, number, number + 1])
            exits.append(self._jump())
        if has_free:
            code[first_branch + len(entries)] = len(code) - pick
            self._emit(node.free)
            counted = max(node.min - required, 0) if node.max is None else max_optional
            code.fromlist([TAKE, branches, min(branches + counted, UNBOUNDED)])
        self._jump_here(exits)

        # A separator is offered only if a required key is missing or there is room for another.
        fork = self._fork(3)
        self._branch_here(fork, 0)
        code.fromlist([TALLY, 0, required, 0, required - 1])
        to_separator = self._jump()
        self._branch_here(fork, 1)
        code.fromlist([TALLY, required, UNBOUNDED, 0, max_optional - 1])
        self._jump_here([to_separator])
        self._emit(node.marks.separator)
        self._jump(pick)
        self._branch_here(fork, 2)
        code.fromlist([TALLY, 0, required, required, required])
        code.fromlist([TALLY, 0, UNBOUNDED, node.min, UNBOUNDED])

    def _distinct(self, node: Distinct) -> None:
        if not node.is_key:
            self.code.append(ITEM_START)
        self._emit(node.body)
        self.code.append(KEY_END if node.is_key else ITEM_END)
        self.distinct.add(Memory(node.need.can_run_out, node.need.spare_bytes))

    def _except(self, node: Except) -> None:
        """Read any key, and beside it each declared name, which vetoes the key if it matches.

        Subtracting the names from the string's DFA would cost more than the rest of compiling.
        """
        end = node.end.encode()
        fork = self._fork(2)
        self._branch_here(fork, 0)
        self._simple_loop(node.char, 0, None)
        self.code.fromlist([*end])
        done = self._jump()
        self._branch_here(fork, 1)
        self._words([word.encode() + end for word in node.words], VETO)
        self._jump_here([done])


# Shared nodes, such as the JSON string and the formats, are lowered once in a process.
_routines: WeakKeyDictionary[Expr, _Routine] = WeakKeyDictionary()


def _segment_code(segment: Segment, node: Spans) -> "array[int]":
    words = [] if node.max is None else [GUARD, 0, node.max - segment.to_end]
    tick = [TICK, node.max or node.min] if node.is_counted else []
    for spelling in segment.spellings:
        words += [*tick, *spelling.encode()]
    if not segment.may_end:
        return array("i", words)
    way_out = [GUARD, node.min, UNBOUNDED, RETURN] if node.min else [RETURN]
    head = size_of(FORK, 2)
    return array("i", [*words, FORK, 2, head, head + len(way_out), *way_out])


def _is_counted(node: Repeat) -> bool:
    return node.min > 1 or node.max not in (1, None)


def _loop_label(body: Expr, limit: int) -> list[int]:
    """The instruction that says what a loop of `body` takes, if any does.

    Where a loop takes any plain text, or any letters, that spares a mask its walk.
    """
    return next(([op, limit] for op, run in _RUNS.items() if _reads_any(body, run)), [])


def _state_labels(node: Machine, guards: list[tuple[int, int]] | None) -> dict[int, list[int]]:
    """The same for the states of a machine."""
    return {
        state: [op, limit]
        for op, run in reversed(_RUNS.items())
        for state, limit in _run_states(node, guards, run).items()
    }


def _reads_any(node: Expr, run: Ranges, depth: int = 4) -> bool:
    """Whether each of some characters is, by itself, a match of `node`. It may miss some."""
    if type(node) is Chars:
        return _covers(node.ranges, run)
    if type(node) is Alt and depth:
        return any(_reads_any(option, run, depth - 1) for option in node.options)
    return type(node) is Rule and depth > 0 and _reads_any(node.body, run, depth - 1)


@lru_cache(maxsize=128)
def _covers(ranges: Ranges, run: Ranges) -> bool:
    return charset.intersection(ranges, run) == run


def _run_states(node: Machine, guards: list[tuple[int, int]] | None, run: Ranges) -> dict[int, int]:
    """The states from which any text of `run` may follow, each with the count where that ends."""
    labels = {label for label in children(node) if type(label) is not Seq}
    if not any(charset.contains(_leading_set(label), run[-1][1]) for label in labels):
        return {}  # Most machines read no wide class at all.
    if guards and node.max is not None:
        return {
            state: guards[state][1]
            for state, edges in enumerate(node.edges)
            if any(target == state and _reads_any(label, run) for label, target in edges)
        }
    read = {label: charset.intersection(_leading_set(label), run) for label in labels}
    run_edges = [[(read[it], to) for it, to in edges if read.get(it)] for edges in node.edges]
    narrow = [
        state for state, row in enumerate(run_edges) if charset.union(*(it for it, _ in row)) != run
    ]
    can_narrow = distances_to(narrow, run_edges)
    return {state: UNBOUNDED for state in range(len(node.edges)) if state not in can_narrow}


def _leading_set(label: Expr) -> Ranges:
    """Single characters that a DFA's label matches: its first option, as escapes come later."""
    if type(label) is Rule:
        label = label.body
    return single_characters(label.options[0] if type(label) is Alt else label)
