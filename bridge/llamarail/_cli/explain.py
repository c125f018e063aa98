"""Prints a generation token by token."""

from collections import Counter
from collections.abc import Iterable

from llamarail._cli.console import counted, printable
from llamarail._decode.sequence import Step

_LINE = "{:>5}  {:<20}  {:>7}  {:>11}  {}"


def print_steps(steps: Iterable[Step]) -> None:
    """Print each step as it comes, then the text and the totals, even if the generation fails."""
    answer = bytearray()
    totals: Counter[str] = Counter()
    try:
        for number, step in enumerate(steps, 1):
            if number == 1:
                print(_LINE.format("step", "token", "allowed", "probability", "note"))
            figures = f"{step.allowed:,}", f"{step.probability:.3f}"
            line = _LINE.format(number, _spell(step.piece), *figures, _note(step))
            print(line.rstrip(), flush=True)
            answer += b"" if step.is_thought else step.piece
            totals.update(steps=1, forced=step.forced, overridden=step.overridden is not None)
    finally:
        if totals:
            print(f"\ntext: {printable(answer.decode(errors='backslashreplace'))}")
            print(
                f"{counted(totals['steps'], 'token')}: {totals['forced']:,} forced, "
                f"{totals['overridden']:,} overridden"
            )


def _note(step: Step) -> str:
    notes = ["thought"] if step.is_thought else []
    if step.forced:
        notes.append("forced")
    if step.overridden is not None:
        notes.append(f"overrode {_spell(step.overridden)}")
    return ", ".join(notes)


def _spell(piece: bytes) -> str:
    if not piece:
        return "<end>"
    try:
        return repr(piece.decode())
    except UnicodeDecodeError:  # Part of a character.
        return repr(piece).removeprefix("b")
