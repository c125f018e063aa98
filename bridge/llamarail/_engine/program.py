"""`Program`: a grammar as instructions. `print(program)` lists them.

For `a{2,5}` it prints:

     0  CALL address=4
     2  ACCEPT
     3  REPEATED

     4  ENTER
     5  FORK (to 9) (to 17)
     9  GUARD low=0 high=4
    12  TICK ceiling=5
    14  b'a'
    15  JUMP to 5
    17  GUARD low=2 high=inf
    20  RETURN
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from llamarail_jit.dfa import UNBOUNDED, Ints
from llamarail_jit.instructions import ENTER, FORK, INSTRUCTIONS, RANGES, TICK, Decoded, decode

_STRING_ENDING = re.compile(rb'[^"\\\xff]*+"')


class Counter(NamedTuple):
    """A counted loop's code, and the counts at which its guards change their answer."""

    start: int
    end: int
    # The least and the greatest of the guards' lower bounds.
    first_low: int
    last_low: int
    # The least of their upper bounds.
    first_high: int


class Memory(NamedTuple):
    """What a matcher needs to know of the keys and items that must be distinct."""

    # Whether the values may get used up, so that even a comma can be a dead end.
    can_run_out: bool
    # If a minimum demands values: an unused one of at most so many bytes always exists.
    spare_bytes: int


@dataclass(frozen=True)
class Program:
    code: Ints
    counters: list[Counter]
    entries: list[int]
    free_keys: list[int]  # The entries of the routines that hold vetoes.
    accept: int  # The address of the one ACCEPT, which the one REPEATED follows.
    memory: Memory | None

    def instructions(self, start: int = 0, end: int | None = None) -> Iterator[tuple[int, Decoded]]:
        """Each instruction from `start` to `end`, with its address."""
        code, pc = self.code.data, start
        while pc < (end or len(code)):
            instruction = decode(code, pc)
            yield pc, instruction
            pc = instruction.end

    def string_endings(self, pc: int) -> list[bytes] | None:
        """The rest of an open JSON string, if the code there only lists texts with no escape."""
        if self.code[pc] == FORK:
            starts = [pc + offset for (offset,) in decode(self.code.data, pc).branches]
        else:
            starts = [pc]
        found = [_STRING_ENDING.match(self._literals, start) for start in starts]
        return [it[0] for it in found if it] if all(found) else None

    @cached_property
    def _literals(self) -> bytes:
        """The code as bytes, with 0xFF, which UTF-8 never uses, for each instruction."""
        return self.code.clip(0, 0xFF).astype("uint8").tobytes()

    def for_texts_up_to(self, length: int) -> "Program":
        """A program that judges texts of up to `length` characters alike, with fewer states.

        A loop whose maximum such a text cannot reach stops counting at its minimum.
        """
        distant = [loop for loop in self.counters if length <= loop.first_high < UNBOUNDED - 1]
        code = self.code.copy() if distant else self.code
        for loop in distant:
            for pc, instruction in self.instructions(loop.start, loop.end):
                if instruction.op == TICK:
                    code[pc + 1] = loop.last_low
        return replace(self, code=code)

    def __str__(self) -> str:
        width = len(str(len(self.code)))
        lines = []
        for is_text, group in groupby(self.instructions(), lambda each: each[1].op < RANGES):
            run = list(group)
            if is_text:
                lines.append(f"{run[0][0]:{width}}  {bytes(each.op for _, each in run)!r}")
                continue
            for pc, instruction in run:
                lines += [""] * (instruction.op == ENTER)
                lines.append(f"{pc:{width}}  {_show(pc, instruction)}")
        return "\n".join(lines)


def _show(pc: int, instruction: Decoded) -> str:
    def operands(names: tuple[str, ...], values: Sequence[int]) -> list[str]:
        return [
            f"to {pc + value}" if name == "offset" else f"{name}={_number(value)}"
            for name, value in zip(names, values, strict=True)
            if name != "n"
        ]

    kind = INSTRUCTIONS[instruction.op]
    branches = [f"({' '.join(operands(kind.branch, each))})" for each in instruction.branches]
    return " ".join([kind.name, *operands(kind.operands, instruction.operands), *branches])


def _number(value: int) -> str:
    return "inf" if value >= UNBOUNDED - 1 else str(value)
