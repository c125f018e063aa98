"""A way of writing calls, as data.

Qwen's calls are these three texts, with each call's arguments between them:

    first:  <tool_call>\\n{"name": "NAME", "arguments":
    later:  }\\n</tool_call>\\n<tool_call>\\n{"name": "NAME", "arguments":
    end:    }\\n</tool_call>
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from llamarail._schema.spelling import Whitespace


class Slot(Enum):
    """What varies from call to call. Only the tool's name means anything."""

    NAME = r"[\w.-]+"
    ID = "[A-Za-z0-9_]{9}"
    NUMBER = "[0-9]{1,3}"


Form = tuple[str | Slot, ...]


class Layout(NamedTuple):
    first: Form
    # None if there can be only one call.
    later: Form | None
    end: Form


@dataclass(frozen=True)
class Syntax:
    layouts: tuple[Layout, ...]
    whitespace: Whitespace = "spaced"
    # The marker up to which the model may write text before its calls, if there is one.
    trigger: str = ""
    # The last part of an answer's header, in whose place a call has its own.
    answer_opening: str = ""
    # Whether the template tells the model of its tools.
    shows_tools: bool = False


_CALL: Form = ('{"name": "', Slot.NAME, '", "arguments": ')
# One call as `tools()` writes it, or a JSON list of them.
GENERIC = Syntax((Layout(_CALL, None, ("}",)), Layout(("[", *_CALL), ("}, ", *_CALL), ("}]",))))
