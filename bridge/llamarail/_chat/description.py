"""Tells the model what to write."""

import json
from collections.abc import Collection
from typing import Any

from llamarail._chat.frames import CHOICE, KEY, NO_FRAME, Frame
from llamarail._chat.outline import outline
from llamarail._compiled import Compiled
from llamarail._errors import warn
from llamarail._grounding.slots import YES_OR_NO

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
