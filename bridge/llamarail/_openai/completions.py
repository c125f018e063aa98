"""The Chat Completions API: its request, and its reply whole or as chunks."""

import time
import uuid
from collections import defaultdict
from copy import deepcopy
from typing import Any, ClassVar

from pydantic import Field

from llamarail._frontends.envelopes import read_tools
from llamarail._openai.choice import Arguments, Call, Content, Event, Finish, Thoughts, Writer
from llamarail._openai.request import Body, Chat, Json, blaming, compiled, messages_in
from llamarail._openai.response_format import response_constraint
from llamarail._tasks.settings import FieldError, Options
from llamarail._tasks.turn import Turn

# The key that holds the text of each kind of call.
_TEXTS = {"function": "arguments", "custom": "input"}


class CompletionBody(Body):
    # A local model has no setting for its verbosity, and a prediction only saves time.
    ignored = (*Body.ignored, "verbosity", "prediction")
    defaults_only: ClassVar[Json] = {"modalities": ["text"]}

    messages: Any
    n: int = Field(1, ge=1)
    response_format: Any = None
    functions: Any = ()
    function_call: Any = "auto"
    reasoning_effort: str | None = None
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    logprobs: bool = False

    def chat(self, defaults: Options) -> Chat:
        """It compiles, so it must not run on an event loop."""
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise FieldError("max_completion_tokens", "it differs from max_tokens")
        limit = "max_completion_tokens" if self.max_tokens is None else "max_tokens"
        options = self._options(defaults, limit, self.reasoning_effort)
        constraining = ["response_format", "tools", "functions"]
        return self._chat(self._turn(), options, constraining, logprobs=self.logprobs, n=self.n)

    def writer(self, model: str, chat: Chat) -> "CompletionWriter":
        return CompletionWriter(model, chat, self._is_legacy, self.stream_options.include_usage)

    @property
    def _is_legacy(self) -> bool:
        """Whether the request uses `functions`, which came before `tools`."""
        return bool(self.functions) or (self.function_call != "auto" and not self.tools)

    def _turn(self) -> Turn:
        messages = messages_in(self.messages, "messages")
        with blaming("response_format"):
            given = response_constraint(self.response_format)
        output = self._output(given, "response_format")
        if self.tools and (self.functions or self.function_call != "auto"):
            raise FieldError("functions", "it cannot be used together with tools")
        if not self._is_legacy:
            is_parallel = self.parallel_tool_calls
            return compiled(Turn(messages, self.tools, self.tool_choice, is_parallel, output))
        if self.tool_choice != "auto":
            raise FieldError("functions", "it cannot be used together with tool_choice")
        with blaming("functions"):
            if any(isinstance(it, dict) and "format" in it for it in read_tools(self.functions)):
                raise ValueError("a custom tool belongs in tools")
        turn = Turn(messages, self.functions, self.function_call, False, output)
        return compiled(turn, "functions", "function_call")


class CompletionWriter(Writer):
    """A stream's usage is in its last chunk, which has no choice if `has_usage_chunk`."""

    def __init__(self, model: str, chat: Chat, is_legacy: bool, has_usage_chunk: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4()}", "created": int(time.time()), "model": model}
        self._chat = chat
        self._is_legacy = is_legacy
        self._has_usage_chunk = has_usage_chunk
        self._opened = 0
        self._events: dict[int, list[Event]] = defaultdict(list)
        self._calls: dict[int, list[Json]] = defaultdict(list)
        self._finishes: dict[int, Finish] = {}

    def add(self, index: int, event: Event) -> list[Json]:
        # The openai client needs the choices to open in order, whichever is the first to write.
        opening = range(self._opened, index + 1)
        chunks = [self._chunk(self._choice(it, "delta", {"role": "assistant"})) for it in opening]
        self._opened += len(opening)
        self._events[index].append(event)
        delta = self._delta(index, event)
        logprobs = event.logprobs if isinstance(event, Content) else None
        chunks.append(self._chunk(self._choice(index, "delta", delta, logprobs)))
        if len(self._finishes) == self._chat.n:
            chunks += [self._chunk()] * self._has_usage_chunk
            chunks[-1]["usage"] = self._usage()
        return chunks

    def whole(self) -> Json:
        choices = list(map(self._whole_choice, range(self._chat.n)))
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return self._head | body

    def failure(self, error: Json) -> Json:
        return {"error": error}

    def _delta(self, index: int, event: Event) -> Json:
        calls = self._calls[index]
        match event:
            case Thoughts(text):
                return {"reasoning_content": text}
            case Content(text):
                return {"content": text}
            case Call(id, name, is_custom):
                kind = "custom" if is_custom else "function"
                calls.append({"id": id, "type": kind, kind: {"name": name, _TEXTS[kind]: ""}})
                return {"tool_calls": [{"index": len(calls) - 1, **deepcopy(calls[-1])}]}
            case Arguments(text):
                kind = calls[-1]["type"]
                calls[-1][kind][_TEXTS[kind]] += text
                return {"tool_calls": [{"index": len(calls) - 1, kind: {_TEXTS[kind]: text}}]}
            case Finish():
                self._finishes[index] = event
                return {}

    def _whole_choice(self, index: int) -> Json:
        events, calls = self._events[index], self._calls[index]
        contents = [event for event in events if isinstance(event, Content)]
        content = "".join(it.text for it in contents)
        message: Json = {"role": "assistant", "content": content or (None if calls else "")}
        if thoughts := "".join(it.text for it in events if isinstance(it, Thoughts)):
            message["reasoning_content"] = thoughts
        if calls:
            message["tool_calls"] = calls
        tokens = [token for it in contents for token in it.logprobs or ()]
        return self._choice(
            index, "message", message, tokens if self._chat.tuning.logprobs else None
        )

    def _usage(self) -> Json:
        """The choices share one prompt, which counts once."""
        prompt = self._finishes[0].prompt_tokens
        written = sum(it.completion_tokens for it in self._finishes.values())
        counts = {"prompt_tokens": prompt, "completion_tokens": written}
        return counts | {"total_tokens": prompt + written}

    def _chunk(self, *choices: Json) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": list(choices)}

    def _choice(
        self, index: int, key: str, message: Json, tokens: list[Json] | None = None
    ) -> Json:
        reason: str | None = self._finishes[index].reason if index in self._finishes else None
        if self._is_legacy and "tool_calls" in message:
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        if self._is_legacy and reason == "tool_calls":
            reason = "function_call"
        logprobs = None if tokens is None else {"content": tokens, "refusal": None}
        return {"index": index, key: message, "logprobs": logprobs, "finish_reason": reason}
