"""Puts a reply in the shapes that `create_chat_completion` returns."""

import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from llamarail._backends.turn import Delta

Json = dict[str, Any]


class Finish(NamedTuple):
    reason: str
    # In OpenAI's shape. A stream need not know it.
    usage: Json | None = None


Event = Delta | Finish


class Shapes:
    """`is_legacy` says that the request used `functions`, which came before `tools`."""

    def __init__(self, model: str, is_legacy: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4()}", "created": int(time.time()), "model": model}
        self._is_legacy = is_legacy

    def completion(self, events: Iterator[Event]) -> Json:
        *rest, finish = events
        assert isinstance(finish, Finish)
        deltas = [event for event in rest if isinstance(event, Delta)]
        calls: dict[int, Json] = {}
        for part in (delta.call for delta in deltas if delta.call):
            if "id" in part:
                calls[part["index"]] = {key: part[key] for key in ("id", "type", "function")}
            else:
                calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
        content = "".join(delta.content for delta in deltas)
        message: Json = {"role": "assistant", "content": content or (None if calls else "")}
        if thoughts := "".join(delta.reasoning for delta in deltas).rstrip():
            message["reasoning_content"] = thoughts
        if calls:
            message["tool_calls"] = list(calls.values())
        whole = self._envelope("chat.completion", finish.reason, "message", message)
        return whole | {"usage": finish.usage}

    def chunks(self, events: Generator[Event, None, None]) -> Iterator[Json]:
        opening: Json = {"role": "assistant"}
        with closing(events):
            for event in events:
                if opening:
                    yield self._envelope("chat.completion.chunk", None, "delta", opening)
                    opening = {}
                reason, delta = (
                    (event.reason, {}) if isinstance(event, Finish) else (None, event.message)
                )
                yield self._envelope("chat.completion.chunk", reason, "delta", delta)

    def _envelope(self, kind: str, reason: str | None, key: str, message: Json) -> Json:
        if self._is_legacy and "tool_calls" in message:
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        if self._is_legacy and reason == "tool_calls":
            reason = "function_call"
        choice = {"index": 0, key: message, "logprobs": None, "finish_reason": reason}
        return {**self._head, "object": kind, "choices": [choice]}
