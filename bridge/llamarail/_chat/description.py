"""Tells the model what to write, in no more words than there is room for."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

from llamarail._chat.outline import Outline
from llamarail._constraint import Constraint
from llamarail._errors import LlamarailWarning

# For a server, which does not tell how large its context is. Ollama's default holds twice this.
DEFAULT_ROOM = 4096
# A longer regex or grammar tells a model little, and crowds out the prompt.
_LONGEST_SOURCE = 1000
# Without this a model tries to start a sentence, and the option that looks most like one wins.
CHOICE_PREFILL = 'The option that fits best is "'
_CHOICE = "Answer with exactly one of these options:"


def describe(constraint: Constraint[Any], room: int) -> str:
    """The fullest description of at most `room` characters. A warning names what it leaves out."""
    definition = constraint._definition
    # This is a list of tools. It is never shortened, as the model cannot choose one it cannot see.
    if definition.schema and not definition.document and not definition.composition:
        return definition.describe()
    text, left_out = next(it for it in _descriptions(constraint, room) if len(it[0]) <= room)
    if left_out:
        warnings.warn(
            f"to save room, the prompt leaves out {left_out}, though the output still keeps to it: "
            "say what matters in your own prompt, and pass describe=False",
            LlamarailWarning,
            stacklevel=2,
        )
    return text


def _descriptions(constraint: Constraint[Any], room: int) -> Iterator[tuple[str, str]]:
    """Ever shorter texts, each with what it leaves out."""
    definition = constraint._definition
    if composition := definition.composition:
        share = room // (len(composition.parts) + 1)
        yield composition.describe(partial(describe, room=share)), ""
    elif options := definition.options:
        ends = accumulate((len(option) + 1 for option in options), initial=len(_CHOICE))
        shown = options[: sum(end <= room for end in ends) - 1]
        hidden = len(options) - len(shown)
        yield "\n".join([_CHOICE, *shown]), f"{hidden:,} of {len(options):,} options" * bool(hidden)
    elif definition.document:
        yield from Outline(definition.document()).versions(room)
    elif len(text := definition.describe()) <= _LONGEST_SOURCE:
        yield text, ""
    yield "", "the constraint"
