"""The instructions of a program: one table for the lowering, the kernels and the closing.

A program is an array of 32-bit words. A word below 256 reads that byte, and any other starts an
instruction. Its operands follow it, and then its branches, as many as the operand `n` says.
An offset is relative to the instruction that holds it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Instruction(NamedTuple):
    name: str
    operands: tuple[str, ...] = ()
    # The operands of each branch.
    branch: tuple[str, ...] = ()
    # Whether it only describes the place, so that a thread simply goes on to the next word.
    is_label: bool = False


INSTRUCTIONS = [Instruction("BYTE")] * 256


def _define(name: str, operands: str = "", branch: str = "", *, is_label: bool = False) -> int:
    INSTRUCTIONS.append(Instruction(name, (*operands.split(),), (*branch.split(),), is_label))
    return len(INSTRUCTIONS) - 1


# Read a byte, and take the branch whose range holds it.
RANGES = _define("RANGES", "n", "low high offset")
# Take every branch.
FORK = _define("FORK", "n", "offset")
JUMP = _define("JUMP", "offset")
# Run the routine whose ENTER is at an address. It must read something before it returns.
CALL = _define("CALL", "address")
ENTER = _define("ENTER", is_label=True)
RETURN = _define("RETURN")
# The text may end here.
ACCEPT = _define("ACCEPT")

# Go on if the count is from `low` to `high`.
GUARD = _define("GUARD", "low high")
# Add one to the count, unless it has reached the ceiling.
TICK = _define("TICK", "ceiling")
# Any plain text may follow, for as long as the count stays within the limit.
PLAIN_RUN = _define("PLAIN_RUN", "limit", is_label=True)
# The same for any ASCII letters.
LETTER_RUN = _define("LETTER_RUN", "limit", is_label=True)
# The head of a counted loop that reads one byte in each round, and makes `low` to `high` rounds.
BYTE_RUN = _define("BYTE_RUN", "low high", is_label=True)
# End this thread, and the one of the same frame that has just arrived at the offset.
VETO = _define("VETO", "offset")

# In a routine for keys in any order, the count register holds the set of keys taken so far.
# Take branch k for each key k that is not in the set. Keys from `required` on are optional, and are
# left out once the set holds `max_optional` of those.
PICK = _define("PICK", "required max_optional n", "offset")
# Add to the set the least key from `start` up to `stop` that it lacks, if there is one.
TAKE = _define("TAKE", "start stop")
# Go on if the set holds from `low` to `high` of the keys from `start` up to `stop`.
TALLY = _define("TALLY", "start stop low high")

# The matcher remembers JSON values, so that no state holds their text. These tell it when to.
# An item starts here, which must differ from those before it.
ITEM_START = _define("ITEM_START", is_label=True)
# Such an item ends here, or such a key. Go on unless the state has a thread at REPEATED.
ITEM_END = _define("ITEM_END")
KEY_END = _define("KEY_END")
# The matcher adds a thread here when the value just read is a repeat. Nothing else leads here.
REPEATED = _define("REPEATED")

# For the kernels, indexed by opcode: the size without any branches, and `is_label`.
SIZES = np.array([1 + len(each.operands) for each in INSTRUCTIONS], np.int32)
IS_LABEL = np.array([each.is_label for each in INSTRUCTIONS])


class Decoded(NamedTuple):
    op: int
    operands: Sequence[int]
    branches: list[Sequence[int]]
    # The address of the next instruction.
    end: int


def size_of(op: int, branch_count: int = 0) -> int:
    """How many words an instruction takes."""
    return 1 + len(INSTRUCTIONS[op].operands) + branch_count * len(INSTRUCTIONS[op].branch)


def decode(code: Sequence[int], pc: int) -> Decoded:
    op = code[pc]
    _, operands, branch, _ = INSTRUCTIONS[op]
    first = pc + 1 + len(operands)
    if not branch:
        return Decoded(op, code[pc + 1 : first], [], first)
    end = first + code[first - 1] * len(branch)
    branches = [code[at : at + len(branch)] for at in range(first, end, len(branch))]
    return Decoded(op, code[pc + 1 : first], branches, end)
