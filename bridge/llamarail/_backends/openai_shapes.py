"""Puts a reply in the shapes of OpenAI's chat completions, for the chat handler and the server."""

import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from llamarail._tasks.results import Reply
from llamarail._tasks.turn import Delta

Json = dict[str, Any]


class Finish(NamedTuple):
    reason: str
    # In OpenAI's shape. A stream need not know it.
    usage: Json | None = None


Event = Delta | Finish


def finish_reason(reply: Reply[Any]) -> str:
    if reply.calls:
        return "tool_calls"
    return "stop" if reply.finish_reason == "closed" else reply.finish_reason


def usage(prompt_tokens: int, completion_tokens: int) -> Json:
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return counts | {"total_tokens": sum(counts.values())}


class ResponseBuilder:
    """Builds one response, whole or as chunks.

    `is_legacy` says that the request used `functions`, which came before `tools`.
    """

    def __init__(self, model: str, is_legacy: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4()}", "created": int(time.time()), "model": model}
        self._is_legacy = is_legacy
        self._opened = 0
        self._usages: list[Json | None] = []

    def completion(self, *choices: Iterable[Event]) -> Json:
        shaped = []
        for index, (*deltas, finish) in enumerate(choices):
            assert isinstance(finish, Finish)
            self._usages.append(finish.usage)
            message = _message([delta for delta in deltas if isinstance(delta, Delta)])
            shaped.append(self._choice(index, finish.reason, "message", message))
        return {
            **self._head,
            "object": "chat.completion",
            "choices": shaped,
            "usage": self._usage(),
        }

    def chunks(self, events: Generator[Event, None, None]) -> Iterator[Json]:
        with closing(events):
            for event in events:
                yield from self.chunks_for(event)

    def chunks_for(self, event: Event, index: int = 0) -> Iterator[Json]:
        """The chunk for an event of one choice, after the one that opens that choice."""
        # The openai client needs the choices to open in order, whichever is the first to write.
        while self._opened <= index:
            yield self._chunk(self._choice(self._opened, None, "delta", {"role": "assistant"}))
            self._opened += 1
        if isinstance(event, Finish):
            self._usages.append(event.usage)
            yield self._chunk(self._choice(index, event.reason, "delta", {}))
        else:
            yield self._chunk(self._choice(index, None, "delta", event.message))

    def usage_chunk(self) -> Json:
        return self._chunk() | {"usage": self._usage()}

    def _usage(self) -> Json | None:
        """The choices share one prompt, which counts once."""
        known = [counts for counts in self._usages if counts]
        if len(known) < len(self._usages):
            return None
        return usage(known[0]["prompt_tokens"], sum(it["completion_tokens"] for it in known))

    def _chunk(self, *choices: Json) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": list(choices)}

    def _choice(self, index: int, reason: str | None, key: str, message: Json) -> Json:
        if self._is_legacy and "tool_calls" in message:
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        if self._is_legacy and reason == "tool_calls":
            reason = "function_call"
        return {"index": index, key: message, "logprobs": None, "finish_reason": reason}


def _message(deltas: list[Delta]) -> Json:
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
    return message
