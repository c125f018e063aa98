"""A frame is the start of a reply that is written for the model, so that the answer comes next.

Asked for a bare integer, a model wants to begin a sentence, and the mask leaves it only tokens that
it has all but ruled out: "How old is Ada?" gets -1. After `{"value":` it writes the age.
"""

from typing import Any, NamedTuple

from llamarail._compiled import Compiled
from llamarail._grammar import nodes
from llamarail._grammar.nodes import Expr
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
