"""`Program`: a grammar as instructions. `print(program)` lists them.

For `a{2,5}` it prints:

     0  CALL address=3
     2  ACCEPT

     3  ENTER
     4  FORK (to 8) (to 16)
     8  GUARD low=0 high=4
    11  TICK ceiling=5
    13  b'a'
    14  JUMP to 4
    16  GUARD low=2 high=inf
    19  RETURN
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from llamarail_jit.dfa import UNBOUNDED, Ints
from llamarail_jit.instructions import ENTER, INSTRUCTIONS, RANGES, Decoded, decode


class Counter(NamedTuple):
    """A counted loop's code, and the counts at which its guards change their answer."""

    start: int
    end: int
    # The least and the greatest count that some guard waits for.
    first_low: int
    last_low: int
    # The greatest count that no guard finds too high.
    first_high: int


@dataclass(frozen=True)
class Program:
    code: Ints
    counters: list[Counter]
    entries: list[int]
    free_keys: list[int]  # The entries of the routines that hold vetoes.
    accept: int  # The address of the one ACCEPT.

    def instructions(self, start: int = 0, end: int | None = None) -> Iterator[tuple[int, Decoded]]:
        """Each instruction from `start` to `end`, with its address."""
        code, pc = self.code.data, start
        while pc < (end or len(code)):
            instruction = decode(code, pc)
            yield pc, instruction
            pc = instruction.end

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
