"""A way of writing calls, as data.

Qwen's calls are these three texts, with each call's arguments between them:

    first:  <tool_call>\\n{"name": "NAME", "arguments":
    later:  }\\n</tool_call>\\n<tool_call>\\n{"name": "NAME", "arguments":
    end:    }\\n</tool_call>
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from llamarail._chat.markers import texts_in
from llamarail._errors import ConstraintError
from llamarail._schema.shapes import Array, Boolean, Null, Number, Object, String
from llamarail._schema.spelling import Whitespace


class NoSpelling(ConstraintError):
    """A syntax has no way to write some tool or its arguments."""


class CallField(Enum):
    """What varies from call to call. Only the tool's name means anything."""

    NAME = r"[\w.-]+"
    ID = "[A-Za-z0-9_]{9}"
    NUMBER = "[0-9]{1,3}"


# The text before, between or after arguments: literal parts and fields.
Form = tuple[str | CallField, ...]


class Layout(NamedTuple):
    """The text before the first call's arguments, before each later call's, and at the end."""

    first: Form
    # None if there can be only one call.
    later: Form | None
    end: Form


# A key that is written with no escapes holds none of the punctuation that may follow it.
KEY = r"""[^ \t\r\n<>"':,=\[\]{}][^\n<>"':,=\[\]{}]*"""
KINDS = (String, Number, Boolean, Null, Array, Object)


class Tags(NamedTuple):
    """Arguments such as GLM's `<arg_key>city</arg_key><arg_value>Oslo</arg_value>`."""

    before_key: str
    separator: str
    # What stands in place of no arguments.
    empty: str
    # For each of the `KINDS`: the text between the key and the value, and that after the value.
    around: tuple[tuple[str, str], ...]
    # The template's own words for constants, each with JSON's.
    constants: tuple[tuple[str, str], ...]
    # Arrays and objects are JSON, unless there is a marker that stands round each string in them.
    quote: str
    sorts_keys: bool


@dataclass(frozen=True)
class Syntax:
    layouts: tuple[Layout, ...]
    # The arguments are JSON with this white space, unless they stand in tags.
    whitespace: Whitespace = "spaced"
    tags: Tags | None = None
    # The marker up to which the model may write text before its calls, if there is one.
    trigger: str = ""
    # The end of an answer's header, which a call replaces. In Harmony it names the final channel.
    answer_opening: str = ""
    # Whether the template tells the model of its tools.
    shows_tools: bool = False

    def spells(self, marker: str) -> bool:
        return any(marker in text for text in self._texts)

    @cached_property
    def _texts(self) -> list[str]:
        return texts_in([self.layouts, self.tags, self.answer_opening])


_CALL: Form = ('{"name": "', CallField.NAME, '", "arguments": ')
# One call as `tools()` writes it, or a JSON list of them.
GENERIC = Syntax((Layout(_CALL, None, ("}",)), Layout(("[", *_CALL), ("}, ", *_CALL), ("}]",))))
