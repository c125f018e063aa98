"""`ToolCall`: what a model asked for, and the messages that carry it on to the next turn."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


@dataclass(frozen=True)
class ToolCall:
    """The tool that the model chose, and its validated arguments. `id` ties a result to it."""

    name: str
    arguments: dict[str, Any]
    _run: Callable[[], Any] | None = field(default=None, repr=False, compare=False)
    id: str = field(default_factory=new_call_id, repr=False, compare=False)
    # The arguments as the model wrote them, before any validator changed them.
    _json: str = field(default="", repr=False, compare=False)

    def run(self) -> Any:
        """Call the function, or give the instance if the tool is a class."""
        if self._run is None:
            raise TypeError(f"{self.name} is only a definition, so there is nothing to run")
        return self._run()

    def result_message(self, result: object) -> dict[str, Any]:
        """The message that hands the model a result: a string as it is, and all else as JSON."""
        return {"role": "tool", "tool_call_id": self.id, "content": _as_text(result)}


def written_arguments(call: ToolCall) -> str:
    """As JSON text."""
    return call._json or _as_text(call.arguments)


def in_message(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": written_arguments(call)}
    return {"id": call.id, "type": "function", "function": function}


def _as_text(value: object) -> str:
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, str):
        return value
    if hasattr(value, "__await__"):
        raise TypeError("the result is awaitable: await it first")
    return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
