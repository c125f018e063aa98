"""Tells which parts of a chat a template leaves out, by rendering a label in place of each.

A system text and a question become `part0label` and `part1label`. If the prompt then lacks
`part0label`, the template drops system messages.
"""

import json
import re
from typing import Any

from llamarail._chat.messages import REASONING_KEYS, Message, calls_in, with_function

_LABEL = re.compile(r"part\d+label")
_KEY_IN_REPR = re.compile(rf"\{{'({_LABEL.pattern})'")


class LabelledChat:
    """A chat of the same shape with none of the caller's text, so one verdict serves many chats."""

    def __init__(self, messages: list[Message]) -> None:
        self._places: dict[str, str] = {}
        self.messages = [self._message(it, f"messages[{i}]") for i, it in enumerate(messages)]

    @property
    def key(self) -> str:
        return json.dumps(self.messages)

    @property
    def size(self) -> int:
        return len(self.messages) + len(self._places)

    def missing_from(self, prompt: str) -> list[str]:
        """The places of the parts that a rendering lacks.

        Arguments printed as a dict's repr count as lost, since the template expects JSON text.
        """
        shown = set(_LABEL.findall(prompt)) - set(_KEY_IN_REPR.findall(prompt))
        return [place for label, place in self._places.items() if label not in shown]

    def is_absent_from(self, prompt: str) -> bool:
        return not _LABEL.search(prompt)

    def _message(self, message: Message, place: str) -> Message:
        labelled = {key: str(message[key]) for key in ("role", "tool_call_id") if key in message}
        parts: Message = {"content": message["content"].strip() and self._label(place)}
        if message["role"] == "tool":
            parts |= {key: "tool" for key in ("name", "tool_name") if key in message}
        elif message.get("name"):
            parts["name"] = self._label(f"the name of {place}")
        if calls := calls_in(message):
            parts["tool_calls"] = [
                self._call(call, f"{place}.tool_calls[{i}]") for i, call in enumerate(calls)
            ]
        # Earlier thoughts get no label: most families are trained without them, so they may go.
        return labelled | parts | {key: "thoughts" for key in REASONING_KEYS if message.get(key)}

    def _call(self, call: dict[str, Any], place: str) -> dict[str, Any]:
        name = self._label(place)
        place, arguments = f"the arguments of {place}", call["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = self._label(place)
        elif arguments:
            arguments = {self._label(place): self._label(place)}
        return with_function(call, name=name, arguments=arguments)

    def _label(self, place: str) -> str:
        label = f"part{len(self._places)}label"
        self._places[label] = place
        return label
