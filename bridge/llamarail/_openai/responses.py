"""The Responses API, with no stored state: its request, and its reply whole or as events."""

import time
import uuid
from copy import deepcopy
from itertools import count
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from llamarail._openai.choice import Arguments, Call, Content, Event, Finish, Thoughts, Writer
from llamarail._openai.request import Body, Chat, Fields, Json, blaming, compiled, messages_in
from llamarail._openai.response_format import response_constraint
from llamarail._tasks.settings import FieldError, Options, Settings
from llamarail._tasks.turn import Turn

_STATELESS = "this server stores nothing, so send the whole conversation as input"


class _Text(Fields):
    ignored = ("verbosity",)

    format: Json = Field(default_factory=lambda: {"type": "text"})


class _Reasoning(Fields):
    # Thoughts come whole, so they need no summary. The template decides which earlier ones show.
    ignored = ("summary", "generate_summary", "context", "mode")

    effort: str | None = None


class ResponseBody(Body):
    # The limit on calls is for OpenAI's own tools, which are refused.
    ignored = (*Body.ignored, "max_tool_calls")
    defaults_only: ClassVar[Json] = {"background": False}

    input: str | list[Json]
    instructions: str | None = None
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    max_output_tokens: int | None = None
    include: list[str] = Field(default_factory=list)
    # A prompt that is too long is an error under either.
    truncation: Literal["auto", "disabled"] = "disabled"
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None

    def chat(self, defaults: Options) -> Chat:
        """It compiles, so it must not run on an event loop."""
        for name in ("previous_response_id", "conversation", "prompt"):
            if getattr(self, name) is not None:
                raise FieldError(name, _STATELESS)
        options = self._options(defaults, "max_output_tokens", self.reasoning.effort)
        with blaming("text.format"):
            given = response_constraint(self.text.format)
        output = self._output(given, "text.format")
        turn = Turn(
            self._messages(), self.tools, self.tool_choice, self.parallel_tool_calls, output
        )
        logprobs = "message.output_text.logprobs" in self.include
        constraining = ["text", "tools"] if given else ["tools"]
        return self._chat(compiled(turn), options, constraining, logprobs=logprobs)

    def writer(self, model: str, chat: Chat) -> "ResponseWriter":
        settings = Settings(**chat.options)
        repeated = {
            "instructions": self.instructions,
            "max_output_tokens": settings.max_tokens,
            "parallel_tool_calls": self.parallel_tool_calls,
            "temperature": settings.temperature,
            "text": {"format": self.text.format},
            "tool_choice": self.tool_choice,
            "tools": self.tools or [],
            "top_p": settings.top_p,
        }
        return ResponseWriter({"model": model, **repeated})

    def _messages(self) -> list[Json]:
        if isinstance(self.input, list) and any(map(_is_reference, self.input)):
            raise FieldError("input", f"an item_reference cannot be looked up: {_STATELESS}")
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if system and self.input == []:
            return system
        return [*system, *messages_in(self.input, "input")]


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or item.keys() == {"id"}


class _Kind(NamedTuple):
    """A kind of output item, which holds one text."""

    type: str
    id_prefix: str
    # What the events about its text are called.
    events: str
    # The key that holds a call's text. Other items hold theirs in a part.
    key: str | None = None


_THOUGHTS = _Kind("reasoning", "rs", "reasoning_text")
_MESSAGE = _Kind("message", "msg", "output_text")
_CALL = _Kind("function_call", "fc", "function_call_arguments", "arguments")
_CUSTOM_CALL = _Kind("custom_tool_call", "ctc", "custom_tool_call_input", "input")


class ResponseWriter(Writer):
    """Each item is opened, added to and closed before the next."""

    def __init__(self, repeated: Json) -> None:
        self._output: list[Json] = []
        self._response = repeated | {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "store": False,
        }
        self._numbers = count()
        self._kind: _Kind | None = None
        self._unsent: list[Json] = []
        self._send("created", response=self._response)
        self._send("in_progress", response=self._response)

    def add(self, index: int, event: Event) -> list[Json]:
        match event:
            case Thoughts(text):
                self._add_text(_THOUGHTS, text)
            case Content(text, logprobs):
                self._add_text(_MESSAGE, text, logprobs=logprobs or [])
            case Call(id, name, True):
                self._open(_CUSTOM_CALL, call_id=id, name=name, input="")
            case Call(id, name):
                self._open(_CALL, call_id=id, name=name, arguments="")
            case Arguments(text):
                assert self._kind and self._kind.key
                self._output[-1][self._kind.key] += text
                self._send(f"{self._kind.events}.delta", **self._place(), delta=text)
            case Finish():
                self._finish(event)
        sent, self._unsent = self._unsent, []
        return sent

    def whole(self) -> Json:
        return self._response

    def failure(self, error: Json) -> Json:
        details = {"code": "server_error", "message": error["message"]}
        self._send("failed", response=self._response | {"status": "failed", "error": details})
        # The openai client raises an error only for an event that has this key.
        return self._unsent[-1] | {"error": error}

    def _add_text(self, kind: _Kind, text: str, **lists: list[Json]) -> None:
        if kind is not self._kind:
            self._open_text(kind)
        (part,) = self._output[-1]["content"]
        part["text"] += text
        for name, more in lists.items():
            part[name] += more
        self._send(f"{kind.events}.delta", **self._place(), delta=text, **lists)

    def _open_text(self, kind: _Kind) -> None:
        part: Json = {"type": kind.events, "text": ""}
        if kind is _MESSAGE:
            self._open(kind, role="assistant", content=[])
            part |= {"annotations": [], "logprobs": []}
        else:
            self._open(kind, summary=[], content=[])
        self._output[-1]["content"].append(part)
        self._send("content_part.added", **self._place(), part=part)

    def _open(self, kind: _Kind, **fields: Any) -> None:
        self._close("completed")
        self._kind = kind
        head = {"id": f"{kind.id_prefix}_{uuid.uuid4().hex}", "type": kind.type}
        self._output.append(item := {**head, "status": "in_progress", **fields})
        self._send("output_item.added", output_index=len(self._output) - 1, item=item)

    def _close(self, status: str) -> None:
        if self._kind is None:
            return
        item, done = self._output[-1], f"{self._kind.events}.done"
        item["status"] = status
        if self._kind is _CALL:
            self._send(done, **self._place(), name=item["name"], arguments=item["arguments"])
        elif self._kind is _CUSTOM_CALL:
            self._send(done, **self._place(), input=item["input"])
        else:
            (part,) = item["content"]
            texts = {key: part[key] for key in ("text", "logprobs") if key in part}
            self._send(done, **self._place(), **texts)
            self._send("content_part.done", **self._place(), part=part)
        self._send("output_item.done", output_index=len(self._output) - 1, item=item)

    def _finish(self, finish: Finish) -> None:
        status = "incomplete" if finish.reason == "length" else "completed"
        if finish.reason == "stop" and self._kind is not _MESSAGE:
            self._open_text(_MESSAGE)  # An empty answer is still an answer.
        self._close(status)
        if finish.reason == "length":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._response["status"] = status
        self._response["usage"] = {
            "input_tokens": finish.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": finish.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": finish.reasoning_tokens},
            "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        }
        self._send(status, response=self._response)

    def _place(self) -> Json:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        return place if self._kind and self._kind.key else place | {"content_index": 0}

    def _send(self, name: str, /, **fields: Any) -> None:
        """An event shows things as they are now, so it takes a copy."""
        head = {"type": f"response.{name}", "sequence_number": next(self._numbers)}
        self._unsent.append(head | deepcopy(fields))
