"""The lazy DFA over a byte-level program, and its walk over a token trie.

An *item* is a thread of the program: (pc, count, frame). `count` is the register of the counted
loop that it is in, and `frame` says where to go when its rule returns. Both states and frames are
interned *sets* of items. A frame holds every caller of one rule at one position, so ambiguous
recursion shares its stacks instead of doubling them.

`_engine/program.py` lists the program of `a{2,5}`. After `aa` its state is {(5, 2, f)}: the head of
the loop, two rounds done, and the frame f = {(2, 0, DEAD)}, which goes on at the ACCEPT.

A set of keys is interned likewise, with the item (0, k, DEAD) for key k. A count of -n means set n.
*Plain* text is defined in `tokens.py`.

The walk and all that it calls share this file, because Numba's cache misses edits to other files.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llamarail_jit.compiler import helper, inlined, kernel, single_caller
from llamarail_jit.instructions import (
    ACCEPT,
    BYTE_RUN,
    CALL,
    ENTER,
    FORK,
    GUARD,
    INSTRUCTIONS,
    IS_LABEL,
    ITEM_END,
    ITEM_START,
    JUMP,
    KEY_END,
    LETTER_RUN,
    PICK,
    PLAIN_RUN,
    RANGES,
    REPEATED,
    RETURN,
    SIZES,
    TAKE,
    TALLY,
    TICK,
    VETO,
)

Ints = NDArray[np.int32]
Mask = NDArray[np.uint32]

UNBOUNDED = 2**31 - 1
DEAD = 0  # The empty set. It is also the outermost frame.
UNKNOWN = -1
MAX_STEPS = 50_000_000
# A *word* is a token of any one byte and then up to so many ASCII letters. Most tokens are words.
WORD_LETTERS = 16
_ANY_LETTER = ord("a")
_RANGE_SIZE = len(INSTRUCTIONS[RANGES].branch)

# Columns of `items` and `seeds`. `work` and `edges` start with the same three.
PC, COUNT, FRAME = range(ITEM_COLUMNS := 3)
SLOT, SAME_SLOT, LAST_CALLER, EARLIER_CALLER, NEW_FRAME = range(3, WORK_COLUMNS := 8)
LOW_BYTE, HIGH_BYTE = range(3, EDGE_COLUMNS := 5)
# Columns of `sets`. Those from ROW on are filled in when a state is expanded.
#   FIRST, SIZE        its rows in `items`
#   HASH, SAME_BUCKET  its hash, and the next set in its bucket
#   VIEW               the result of `view`, once that is known
#   PREVIOUS           the state one round earlier in a BYTE_RUN, whose transitions it can copy
#   ROW, BASE, WIDTH   its transitions: WIDTH cells from ROW on, for the bytes from BASE on
#   ROOM               how many plain characters surely fit next
#   LOOP               the set of the one item that reads them, or UNKNOWN if there is not just one
#   LETTER_ROOM        how many letters surely fit next
FIRST, SIZE, HASH, SAME_BUCKET, VIEW, PREVIOUS = range(6)
ROW, BASE, WIDTH, ACCEPTS, ROOM, LOOP, LETTER_ROOM, EVENTS = range(6, SET_COLUMNS := 14)
# Bits of EVENTS, for the instructions that the state's threads have reached.
AT_ITEM_START, AT_ITEM_END, AT_KEY_END = 1, 2, 4
# Columns of `counters`. In the code from START to END, the counts up to EARLY share their masks,
# and so do those from MIDDLE_LOW to MIDDLE_HIGH. `_engine/automaton.py` has an example.
START, END, EARLY, MIDDLE_LOW, MIDDLE_HIGH = range(COUNTER_COLUMNS := 5)
# Columns of `path`, which holds for each depth of a walk the state's row, and the node after the
# last one that is read from that state.
PATH_ROW, PATH_BASE, PATH_WIDTH, PATH_END = range(PATH_COLUMNS := 4)
# Entries of `used`.
SETS, ITEMS, CELLS, WORK, SEEDS, STEPS = range(USED_ENTRIES := 6)


class Tables(NamedTuple):
    code: Ints
    counters: Ints
    used: Ints
    sets: Ints
    buckets: Ints  # hash -> newest set
    items: Ints
    cells: Ints  # the rows of all expanded states: byte -> next state
    work: Ints  # the closure being computed
    slots: Ints  # hash -> newest work item; stale entries are recognised, so it is never cleared
    edges: Ints  # the closure's byte ranges
    seeds: Ints  # the set being built


class Trie(NamedTuple):
    """One node for each prefix of a token, in preorder, so that a walk reads memory in sequence."""

    byte: NDArray[np.uint8]
    depth: Ints
    skip: Ints  # the first node after this one's subtree
    token: Ints  # the token that ends here, or -1
    by_first_byte: Ints  # the subtree of byte b runs from entry b to entry b + 1


class Lexicon(NamedTuple):
    """A vocabulary as the walk needs it."""

    everything: Trie
    not_plain: Trie
    plain_masks: Mask  # row n: the plain tokens of at most n characters
    not_words: Trie
    word_bits: Mask  # rows of (an index in a mask, its bits for the words that start with one byte)
    words_by_first_byte: Ints  # the rows of byte b run from entry b to entry b + 1
    duplicates: Ints  # tokens that the tries leave out, as they have the same bytes as...
    originals: Ints  # ...these
    end_tokens: Ints


class TableFull(Exception):
    """The named table must grow. What was stored stays valid, so the call can be repeated."""


class TooManySteps(Exception):
    pass


@kernel
def advance(dfa: Tables, state: int, data: bytes, stop_at_events: bool) -> tuple[int, int, int]:
    """Read as much of `data` as fits. Returns the state reached, the bytes read, and any events.

    With `stop_at_events`, it goes no further than a byte that leads to a state with events.
    """
    dfa.used[STEPS] = 0
    for position in range(len(data) + 1):
        if dfa.sets[state, ROW] == UNKNOWN:
            _expand(dfa, state)
        events = dfa.sets[state, EVENTS] if stop_at_events and position else 0
        if events or position == len(data) or _target(dfa, state, data[position]) == DEAD:
            break
        state = _target(dfa, state, data[position])
    return state, position, events


@kernel
def intern(dfa: Tables, items: Ints) -> int:
    """The set of these items."""
    dfa.used[STEPS] = dfa.used[SEEDS] = 0
    for i in range(len(items)):
        _add_seed(dfa, items[i, PC], items[i, COUNT], items[i, FRAME])
    return _intern_seeds(dfa)


@kernel
def view(dfa: Tables, state: int, stack: Ints) -> int:
    """A state with the same mask, in which counts that are far from every bound are all alike."""
    sets, items = dfa.sets, dfa.items
    dfa.used[STEPS] = 0
    stack[0], depth = state, 1
    while depth:
        top, old_depth = stack[depth - 1], depth
        first, end = sets[top, FIRST], sets[top, FIRST] + sets[top, SIZE]
        for i in range(first, end):
            if sets[items[i, FRAME], VIEW] == UNKNOWN:
                stack[depth] = items[i, FRAME]
                depth += 1
                break
        if depth == old_depth:  # Every frame under `top` has its view.
            dfa.used[SEEDS] = 0
            for i in range(first, end):
                count = _clamp(dfa.counters, items[i, PC], items[i, COUNT])
                _add_seed(dfa, items[i, PC], count, sets[items[i, FRAME], VIEW])
            sets[top, VIEW] = _intern_seeds(dfa)
            depth -= 1
    return int(sets[state, VIEW])


@kernel
def fill_mask(
    dfa: Tables, lexicon: Lexicon, state: int, path: Ints, mask: Mask, targets: Ints
) -> bool:
    """Write the bitmask of the tokens allowed in `state`, and say whether there are any.

    If `targets` is not empty, it also gets the state that each allowed text token leads to.
    """
    dfa.used[STEPS] = 0
    if dfa.sets[state, ROW] == UNKNOWN:
        _expand(dfa, state)
    room = 0 if len(targets) else _exact_room(dfa, state, len(lexicon.plain_masks) - 1)
    base = lexicon.plain_masks[room]
    for word in range(len(mask)):
        mask[word] = base[word]
    _set_path(path, 0, dfa.sets, state, 0)
    for byte in range(dfa.sets[state, BASE], dfa.sets[state, BASE] + dfa.sets[state, WIDTH]):
        target = _target(dfa, state, byte)
        if target == DEAD:
            continue
        trie = lexicon.not_plain if room else lexicon.everything
        if not room and not len(targets) and _allow_words(dfa, lexicon, byte, target, mask):
            trie = lexicon.not_words
        _walk(dfa, trie, byte, path, mask, targets)
    for i in range(len(lexicon.duplicates)):
        duplicate, original = lexicon.duplicates[i], lexicon.originals[i]
        if int(mask[original >> 5]) >> int(original & 31) & 1:
            _allow(mask, duplicate)
            if len(targets):
                targets[duplicate] = targets[original]
    if dfa.sets[state, ACCEPTS]:
        for token in lexicon.end_tokens:
            _allow(mask, token)
    for word in range(len(mask)):  # noqa: SIM110 (Numba has no `any` over a generator)
        if mask[word]:
            return True
    return False


@inlined
def _allow_words(dfa: Tables, lexicon: Lexicon, byte: int, target: int, mask: Mask) -> bool:
    """If any letters may follow a first byte, allow all its words at once, and say so."""
    if dfa.sets[target, ROW] == UNKNOWN:
        _expand(dfa, target)
    if dfa.sets[target, LETTER_ROOM] < WORD_LETTERS:
        return False
    for row in range(lexicon.words_by_first_byte[byte], lexicon.words_by_first_byte[byte + 1]):
        bits = lexicon.word_bits[_nonnegative(row)]
        mask[bits[0]] |= bits[1]
    return True


@inlined
def _walk(dfa: Tables, trie: Trie, first_byte: int, path: Ints, mask: Mask, targets: Ints) -> None:
    """Allow each token that the DFA can read, skipping the subtrees that it cannot."""
    sets, cells = dfa.sets, dfa.cells
    node, end = int(trie.by_first_byte[first_byte]), trie.by_first_byte[first_byte + 1]
    while node < end:
        depth = _nonnegative(trie.depth[_nonnegative(node)])
        column = int(trie.byte[_nonnegative(node)]) - path[depth, PATH_BASE]
        if column >= path[depth, PATH_WIDTH]:  # Its later siblings have higher bytes still.
            node = path[depth, PATH_END]
            continue
        target = cells[_nonnegative(path[depth, PATH_ROW] + column)] if column >= 0 else DEAD
        after = trie.skip[_nonnegative(node)]
        if target == DEAD:
            node = after
            continue
        token = trie.token[_nonnegative(node)]
        _allow(mask, token)
        if len(targets) and token >= 0:
            targets[token] = target
        if sets[_nonnegative(target), ROW] == UNKNOWN and after > node + 1:
            _expand(dfa, target)
        _set_path(path, depth + 1, sets, target, after)
        node += 1


@helper
def _set_path(path: Ints, depth: int, sets: Ints, state: int, end: int) -> None:
    level, info = path[_nonnegative(depth)], sets[_nonnegative(state)]
    level[PATH_ROW], level[PATH_BASE], level[PATH_WIDTH] = info[ROW], info[BASE], info[WIDTH]
    level[PATH_END] = end


@helper
def _allow(mask: Mask, token: int) -> None:
    """Set a token's bit, or none for -1. A branch here would be mispredicted half the time."""
    mask[_nonnegative(max(token, 0) >> 5)] |= np.uint32(int(token >= 0) << int(token & 31))


@helper
def _nonnegative(value: int) -> int:
    """Tells the compiler that an index is not negative, which spares it the wrap-around."""
    return value & 0x7FFFFFFF


@single_caller
def _exact_room(dfa: Tables, state: int, longest: int) -> int:
    """n if the allowed plain tokens are just those of at most n characters, or else 0."""
    room, loop = dfa.sets[state, ROOM], dfa.sets[state, LOOP]
    if room >= longest:
        return longest
    if room == 0 or loop == UNKNOWN or dfa.sets[_target(dfa, state, _ANY_LETTER), SIZE] != 1:
        return 0
    # One loop reads all plain text. A longer token could still fit if it ran on past the loop.
    head = dfa.sets[loop, FIRST]
    dfa.used[SEEDS] = 0
    _add_seed(dfa, dfa.items[head, PC], dfa.items[head, COUNT] + room, dfa.items[head, FRAME])
    full = _intern_seeds(dfa)
    if dfa.sets[full, ROW] == UNKNOWN:
        _expand(dfa, full)
    for byte in range(256):
        if _starts_plain_text(byte, byte) and _target(dfa, full, byte) != DEAD:
            return 0
    return int(room)


@helper
def _starts_plain_text(low: int, high: int) -> bool:
    """Whether a range of bytes can start a plain character. It errs towards yes."""
    return high >= 0x20 and not (low == high and low in (0x22, 0x5C, 0x7F))


@helper
def _target(dfa: Tables, state: int, byte: int) -> int:
    column = int(byte) - dfa.sets[state, BASE]
    if 0 <= column < dfa.sets[state, WIDTH]:
        return int(dfa.cells[dfa.sets[state, ROW] + column])
    return DEAD


@single_caller
def _clamp(counters: Ints, pc: int, count: int) -> int:
    """The count that stands for this one in a view."""
    for i in range(len(counters) if count > 0 else 0):
        if counters[i, START] <= pc < counters[i, END]:
            if count <= counters[i, EARLY]:
                return 0
            if counters[i, MIDDLE_LOW] <= count <= counters[i, MIDDLE_HIGH]:
                return int(counters[i, MIDDLE_LOW])
    return count


@helper
def _expand(dfa: Tables, state: int) -> None:
    """Fill in a state's row and flags."""
    if dfa.used[CELLS] + 256 > len(dfa.cells):
        raise TableFull("cells")
    if dfa.sets[state, PREVIOUS] != UNKNOWN:
        _continue_run(dfa, state)
        return
    _fill_closure(dfa, state)
    _build_frames(dfa)
    edge_count = _collect_edges(dfa, state)
    _apply_vetoes(dfa, edge_count)
    _fill_row(dfa, state, edge_count)
    _start_run(dfa, state, edge_count)


@single_caller
def _start_run(dfa: Tables, state: int, edge_count: int) -> None:
    """In a BYTE_RUN, let the state of the next round copy this one's row, by setting PREVIOUS.

    The rows are alike if the loop is past its minimum, short of its maximum, and the only reader of
    its bytes. Tokens of whitespace take each gap in JSON through all its counts, so most states are
    built this way.
    """
    sets, edges, item = dfa.sets, dfa.edges, dfa.items[dfa.sets[state, FIRST]]
    pc, count, following = item[PC], item[COUNT], DEAD
    if sets[state, SIZE] != 1 or dfa.code[pc] != BYTE_RUN:
        return
    if not max(dfa.code[pc + 1], 1) <= count < dfa.code[pc + 2] - 1:
        return
    for edge in range(edge_count):
        if edges[edge, PC] == pc and edges[edge, COUNT] == count + 1:
            for byte in range(edges[edge, LOW_BYTE], edges[edge, HIGH_BYTE] + 1):
                following = _target(dfa, state, byte)
                if sets[following, SIZE] != 1:
                    return
    if following != DEAD:
        sets[following, PREVIOUS] = state


@single_caller
def _continue_run(dfa: Tables, state: int) -> None:
    """Copy the row of the round before, with the loop's own bytes leading one round further."""
    sets, item = dfa.sets, dfa.items[dfa.sets[state, FIRST]]
    previous, row = sets[state, PREVIOUS], dfa.used[CELLS]
    dfa.used[SEEDS] = 0
    _add_seed(dfa, item[PC], item[COUNT] + 1, item[FRAME])
    following = _intern_seeds(dfa)
    if item[COUNT] + 1 < dfa.code[item[PC] + 2]:
        sets[following, PREVIOUS] = state
    source, copy = dfa.cells[sets[previous, ROW] :], dfa.cells[row : row + sets[previous, WIDTH]]
    for cell in range(len(copy)):
        copy[cell] = following if source[cell] == state else source[cell]
    for column in range(BASE, SET_COLUMNS):
        sets[state, column] = sets[previous, column]
    sets[state, LETTER_ROOM] = max(sets[previous, LETTER_ROOM] - 1, 0)
    sets[state, ROW] = row
    dfa.used[CELLS] += len(copy)


@single_caller
def _fill_closure(dfa: Tables, state: int) -> None:
    """List in `work` every item that the state reaches without reading a byte.

    A rule that is entered here has no frame until `_build_frames`. Meanwhile its items have ~n for
    a frame, where `work[n]` is its ENTER.
    """
    code, work, items, sets = dfa.code, dfa.work, dfa.items, dfa.sets
    dfa.used[WORK] = 0
    for i in range(sets[state, FIRST], sets[state, FIRST] + sets[state, SIZE]):
        _visit(dfa, items[i, PC], items[i, COUNT], items[i, FRAME])
    done, is_repeat = 0, False
    while done < dfa.used[WORK]:
        pc, count, frame = work[done, PC], work[done, COUNT], work[done, FRAME]
        op = code[pc]
        after = pc + SIZES[op]
        if op == FORK:
            for branch in range(code[pc + 1]):
                _visit(dfa, pc + code[after + branch], count, frame)
        elif op == CALL:
            entry = _visit(dfa, code[pc + 1], 0, DEAD)
            work[done, EARLIER_CALLER], work[entry, LAST_CALLER] = work[entry, LAST_CALLER], done
        elif op == ENTER:
            _visit(dfa, after, 0, ~done)
        elif op == RETURN and frame > 0:
            _spend(dfa, sets[frame, SIZE])
            for i in range(sets[frame, FIRST], sets[frame, FIRST] + sets[frame, SIZE]):
                _visit(dfa, items[i, PC], items[i, COUNT], items[i, FRAME])
        elif op == GUARD and code[pc + 1] <= count <= code[pc + 2]:
            _visit(dfa, after, count, frame)
        elif op == TICK:
            _visit(dfa, after, min(count + 1, code[pc + 1]), frame)
        elif IS_LABEL[op] or (op in (ITEM_END, KEY_END) and not is_repeat):
            _visit(dfa, after, count, frame)
        elif op == REPEATED:  # Items are sorted by address, so it precedes any ITEM_END or KEY_END.
            is_repeat = True
        elif op == PICK:
            required, max_optional, branch_count = code[pc + 1], code[pc + 2], code[pc + 3]
            offers_optional = _tally(dfa, -count, required, UNBOUNDED) < max_optional
            for key in range(branch_count if offers_optional else required):
                if not _tally(dfa, -count, key, key + 1):
                    _visit(dfa, pc + code[after + key], count, frame)
        elif op == TAKE:
            _visit(dfa, after, -_with_key(dfa, -count, code[pc + 1], code[pc + 2]), frame)
        elif op == TALLY and (
            code[pc + 3] <= _tally(dfa, -count, code[pc + 1], code[pc + 2]) <= code[pc + 4]
        ):
            _visit(dfa, after, count, frame)
        done += 1
    _spend(dfa, 4 * done)


@helper
def _tally(dfa: Tables, keys: int, start: int, stop: int) -> int:
    """How many keys of a set are from `start` up to `stop`."""
    first, end = dfa.sets[keys, FIRST], dfa.sets[keys, FIRST] + dfa.sets[keys, SIZE]
    return _bisect(dfa.items, first, end, stop) - _bisect(dfa.items, first, end, start)


@helper
def _bisect(items: Ints, low: int, high: int, key: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if items[middle, COUNT] < key else (low, middle)
    return int(low)


@single_caller
def _with_key(dfa: Tables, keys: int, start: int, stop: int) -> int:
    """The set after TAKE. Within one range, keys are taken in ascending order."""
    key = start + _tally(dfa, keys, start, stop)
    if key == stop:
        return keys
    dfa.used[SEEDS] = 0
    for i in range(dfa.sets[keys, SIZE] + 1):
        taken = dfa.items[dfa.sets[keys, FIRST] + i, COUNT] if i < dfa.sets[keys, SIZE] else key
        _add_seed(dfa, 0, taken, DEAD)
    return _intern_seeds(dfa)


@helper
def _visit(dfa: Tables, pc: int, count: int, frame: int) -> int:
    """The index of an item in `work`, which is added if it is new."""
    work, size = dfa.work, dfa.used[WORK]
    pc = _past_jumps(dfa.code, pc)
    slot = _mix(0, pc, count, frame) & (len(dfa.slots) - 1)
    newest = dfa.slots[slot]
    if not (0 <= newest < size and work[newest, SLOT] == slot):
        newest = UNKNOWN
    i = newest
    while i != UNKNOWN:
        if work[i, PC] == pc and work[i, COUNT] == count and work[i, FRAME] == frame:
            return int(i)
        i = work[i, SAME_SLOT]
    if size == len(work):
        raise TableFull("work")
    work[size, PC], work[size, COUNT], work[size, FRAME] = pc, count, frame
    work[size, SLOT], work[size, SAME_SLOT] = slot, newest
    work[size, LAST_CALLER] = work[size, NEW_FRAME] = UNKNOWN
    dfa.slots[slot] = size
    dfa.used[WORK] += 1
    return int(size)


@single_caller
def _build_frames(dfa: Tables) -> None:
    """Intern the callers of each rule entered in `work`, once their own frames are known."""
    work = dfa.work
    waiting = True
    while waiting:
        waiting = False
        _spend(dfa, dfa.used[WORK])
        for entry in range(dfa.used[WORK]):
            caller = work[entry, LAST_CALLER]
            if caller == UNKNOWN or work[entry, NEW_FRAME] != UNKNOWN:
                continue
            dfa.used[SEEDS] = 0
            while caller != UNKNOWN and _frame_of(work, caller) != UNKNOWN:
                resume = work[caller, PC] + SIZES[CALL]
                _add_seed(dfa, resume, work[caller, COUNT], _frame_of(work, caller))
                caller = work[caller, EARLIER_CALLER]
            if caller == UNKNOWN:
                work[entry, NEW_FRAME] = _intern_seeds(dfa)
            else:
                waiting = True


@helper
def _frame_of(work: Ints, item: int) -> int:
    frame = work[item, FRAME]
    return int(frame if frame >= 0 else work[~frame, NEW_FRAME])


@single_caller
def _collect_edges(dfa: Tables, state: int) -> int:
    """List in `edges` the bytes that `work` can read, and set the state's flags."""
    code, work, edges = dfa.code, dfa.work, dfa.edges
    size = accepts = room = letter_room = events = plain_readers = 0
    loop = UNKNOWN
    for item in range(dfa.used[WORK]):
        pc, count = work[item, PC], work[item, COUNT]
        op = code[pc]
        if op == ACCEPT:
            accepts = 1
        elif op == ITEM_START:
            events |= AT_ITEM_START
        elif op in (ITEM_END, KEY_END):
            events |= AT_ITEM_END if op == ITEM_END else AT_KEY_END
        elif op == PLAIN_RUN and code[pc + 1] - max(count, 0) > room:
            room, loop = code[pc + 1] - max(count, 0), item
        elif op == LETTER_RUN:
            letter_room = max(letter_room, code[pc + 1] - max(count, 0))
        elif op <= RANGES:
            reads_plain = False
            for branch in range(code[pc + 1] if op == RANGES else 1):
                low, high, offset = op, op, 1
                if op == RANGES:
                    at = pc + SIZES[RANGES] + _RANGE_SIZE * branch
                    low, high, offset = code[at], code[at + 1], code[at + 2]
                if size == len(edges):
                    raise TableFull("edges")
                edges[size, LOW_BYTE], edges[size, HIGH_BYTE] = low, high
                edges[size, PC], edges[size, COUNT] = _past_jumps(code, pc + offset), count
                edges[size, FRAME] = _frame_of(work, item)
                size += 1
                reads_plain |= _starts_plain_text(low, high)
            plain_readers += reads_plain
    dfa.sets[state, ACCEPTS], dfa.sets[state, ROOM], dfa.sets[state, LOOP] = accepts, room, UNKNOWN
    dfa.sets[state, LETTER_ROOM], dfa.sets[state, EVENTS] = max(room, letter_room), events
    if loop != UNKNOWN and plain_readers == 1:
        dfa.used[SEEDS] = 0
        _add_seed(dfa, work[loop, PC], work[loop, COUNT], _frame_of(work, loop))
        dfa.sets[state, LOOP] = _intern_seeds(dfa)
    return size


@single_caller
def _apply_vetoes(dfa: Tables, edge_count: int) -> None:
    """Empty each edge that leads to a veto, and the edge that it vetoes."""
    code, edges = dfa.code, dfa.edges
    for veto in range(edge_count):
        pc, frame = edges[veto, PC], edges[veto, FRAME]
        if code[pc] == VETO:
            _spend(dfa, edge_count)
            for edge in range(edge_count):
                if edge == veto or (
                    edges[edge, PC] == pc + code[pc + 1] and edges[edge, FRAME] == frame
                ):
                    edges[edge, HIGH_BYTE] = -1


@single_caller
def _fill_row(dfa: Tables, state: int, edge_count: int) -> None:
    """Find the target of each run of bytes that the same edges read."""
    edges, cells, row = dfa.edges, dfa.cells, dfa.used[CELLS]
    base, end = 256, 0
    for edge in range(edge_count):
        base, end = min(base, edges[edge, LOW_BYTE]), max(end, edges[edge, HIGH_BYTE] + 1)
    start = base
    while start < end:
        _spend(dfa, edge_count)
        dfa.used[SEEDS], stop = 0, end
        for edge in range(edge_count):
            if edges[edge, LOW_BYTE] > start:
                stop = min(stop, edges[edge, LOW_BYTE])
            elif edges[edge, HIGH_BYTE] >= start:
                stop = min(stop, edges[edge, HIGH_BYTE] + 1)
                _add_seed(dfa, edges[edge, PC], edges[edge, COUNT], edges[edge, FRAME])
        target = _intern_seeds(dfa)
        run = cells[row + start - base : row + stop - base]
        for cell in range(len(run)):
            run[cell] = target
        start = stop
    width = max(0, end - base)
    dfa.sets[state, ROW], dfa.sets[state, BASE], dfa.sets[state, WIDTH] = row, base, width
    dfa.used[CELLS] += width


@inlined
def _add_seed(dfa: Tables, pc: int, count: int, frame: int) -> None:
    """Add an item to the set being built.

    One that only returns is replaced by its frame's, so tail calls do not deepen the stack.
    """
    seeds, size = dfa.seeds, dfa.used[SEEDS]
    pc = _past_jumps(dfa.code, pc)
    added = dfa.sets[frame, SIZE] if dfa.code[pc] == RETURN else 1
    if size + added > len(seeds):
        raise TableFull("seeds")
    if dfa.code[pc] == RETURN:
        _spend(dfa, added)
        for i in range(added):
            _copy_item(seeds, size + i, dfa.items, dfa.sets[frame, FIRST] + i)
    else:
        seeds[size, PC], seeds[size, COUNT], seeds[size, FRAME] = pc, count, frame
    dfa.used[SEEDS] += added


@helper
def _intern_seeds(dfa: Tables) -> int:
    sets, items, seeds, used = dfa.sets, dfa.items, dfa.seeds, dfa.used
    if used[SEEDS] == 0:
        return DEAD
    _spend(dfa, 8 * used[SEEDS])
    size = _sort_unique(seeds, used[SEEDS])
    digest = 0
    for i in range(size):
        digest = _mix(digest, seeds[i, PC], seeds[i, COUNT], seeds[i, FRAME])
    bucket = digest & (len(dfa.buckets) - 1)
    known = dfa.buckets[bucket]
    while known != DEAD:
        if sets[known, HASH] == digest and sets[known, SIZE] == size:
            same = 0
            while same < size and _compare(seeds, same, items, sets[known, FIRST] + same) == 0:
                same += 1
            if same == size:
                return int(known)
        known = sets[known, SAME_BUCKET]
    new, first = used[SETS], used[ITEMS]
    if new == len(sets):
        raise TableFull("sets")
    if first + size > len(items):
        raise TableFull("items")
    for i in range(size):
        _copy_item(items, first + i, seeds, i)
    sets[new, FIRST], sets[new, SIZE], sets[new, HASH] = first, size, digest
    sets[new, ROW] = sets[new, VIEW] = sets[new, PREVIOUS] = UNKNOWN
    sets[new, SAME_BUCKET], dfa.buckets[bucket] = dfa.buckets[bucket], new
    used[SETS] += 1
    used[ITEMS] += size
    return int(new)


@single_caller
def _sort_unique(items: Ints, size: int) -> int:
    """Shell-sort the first `size` items and drop repeats. Returns how many remain."""
    gap = size
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(gap, size):
            j = i
            while j >= gap and _compare(items, j - gap, items, j) > 0:
                for column in range(ITEM_COLUMNS):
                    items[j, column], items[j - gap, column] = (
                        items[j - gap, column],
                        items[j, column],
                    )
                j -= gap
    kept = 1
    for i in range(1, size):
        if _compare(items, kept - 1, items, i):
            _copy_item(items, kept, items, i)
            kept += 1
    return kept


@helper
def _compare(left: Ints, i: int, right: Ints, j: int) -> int:
    for column in range(ITEM_COLUMNS):
        if left[i, column] != right[j, column]:
            return int(left[i, column] - right[j, column])
    return 0


@helper
def _copy_item(target: Ints, i: int, source: Ints, j: int) -> None:
    for column in range(ITEM_COLUMNS):
        target[i, column] = source[j, column]


@helper
def _mix(digest: int, pc: int, count: int, frame: int) -> int:
    mixed = digest * 1_000_003 + int(pc) * 40_503 + int(count) * 7_368_787 + int(frame) * 86_028_121
    return (mixed ^ (mixed >> 17)) & 0x7FFFFFFF


@helper
def _past_jumps(code: Ints, pc: int) -> int:
    while code[pc] == JUMP:
        pc += code[pc + 1]
    return pc


@helper
def _spend(dfa: Tables, steps: int) -> None:
    dfa.used[STEPS] += steps
    if dfa.used[STEPS] > MAX_STEPS:
        raise TooManySteps


@kernel
def rehash(sets: Ints, count: int, buckets: Ints) -> None:
    """Enter the first `count` sets into new, zeroed buckets."""
    for known in range(1, count):
        bucket = sets[known, HASH] & (len(buckets) - 1)
        sets[known, SAME_BUCKET], buckets[bucket] = buckets[bucket], known
