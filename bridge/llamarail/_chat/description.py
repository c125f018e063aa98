"""Tells the model what to write, and begins its reply with a frame, so that the answer comes next.

Asked for a bare integer, a model wants to begin a sentence, and the mask leaves it only tokens that
it has all but ruled out: "How old is Ada?" gets -1. After `{"value":` it writes the age.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from llamarail._compiled import Compiled
from llamarail._errors import warn
from llamarail._grammar import nodes
from llamarail._grammar.nodes import Expr
from llamarail._grounding.slots import YES_OR_NO
from llamarail._schema.outline import outline
from llamarail._schema.shapes import Object

# The best of eight wordings on two small models. Under "answer", they often wrote a whole sentence.
KEY = "value"


class Frame(NamedTuple):
    prefill: str = ""
    # What the model may write before the answer, and after it. Neither is part of the answer.
    # Most tokenizers join a space to what follows, so it cannot be in the prefill.
    lead: str = ""
    closing: str = ""

    @property
    def is_object(self) -> bool:
        """Whether the model is told to write an object, with the answer under `KEY`."""
        return self.prefill.startswith("{")

    def around(self, grammar: Expr) -> Expr:
        closings = nodes.words(self.closing[:length] for length in range(len(self.closing) + 1))
        return nodes.seq(nodes.optional(nodes.text(self.lead)), grammar, closings)

    def shown(self, answer: str) -> str:
        """An answer as it stands in an earlier turn."""
        return self.prefill + self.lead + answer + self.closing if self.is_object else answer


NO_FRAME = Frame()
CHOICE = Frame('The option that fits best is "', closing='".')
_VALUE = Frame(f'{{"{KEY}":', " ", "}")
_TEXT = Frame(f'{{"{KEY}": "', closing='"}')


def frame_for(constraint: Compiled[Any]) -> Frame:
    """An object needs no frame, and an answer that could hold the closing can have none."""
    if constraint.options:
        return NO_FRAME if any('"' in option for option in constraint.options) else CHOICE
    if constraint.schema and constraint.document:
        has_object = any(type(shape) is Object for shape in constraint.schema.root.shapes)
        return NO_FRAME if has_object else _VALUE
    return _TEXT if constraint.is_plain_pattern else NO_FRAME


# A longer regex or grammar tells a model little, and crowds out the prompt.
_LONGEST_SOURCE = 1000
_OTHER_LABELS = "Besides the labels in the examples, these may be answered:"


def describe(
    constraint: Compiled[Any], frame: Frame = NO_FRAME, shown: Collection[str] = ()
) -> str:
    """It names every key, label and tool, as the model cannot choose one that it cannot see.

    `shown` has the answers of the examples. A label among those is not named again: small models
    then follow the list rather than the examples, and get far fewer right.
    """
    if composition := constraint.composition:
        return composition.describe(describe)
    if constraint.document:
        document = constraint.document()
        if constraint.is_boolean and frame.is_object and not shown:
            document = document | {"enum": list(YES_OR_NO)}
        return outline(document, KEY if frame.is_object else None, shown)
    if constraint.options and shown:
        others = [option for option in constraint.options if option not in shown]
        return "\n".join([_OTHER_LABELS, *others]) if others else ""
    if frame is CHOICE:  # In quotation marks, as the begun reply will have one of them.
        return f"The options are {json.dumps(constraint.options, ensure_ascii=False)[1:-1]}."
    text = constraint.describe()
    if len(text) > _LONGEST_SOURCE and not (constraint.options or constraint.schema):
        warn(
            "to save room, the prompt leaves out the constraint, though the output still keeps to "
            "it: say what matters in your own prompt, and pass describe=False"
        )
        return ""
    if frame.is_object:
        return outline({"type": "string", "pattern": constraint.pattern}, KEY)
    return text
