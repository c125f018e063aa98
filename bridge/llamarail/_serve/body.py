"""Reads the body of a request as the arguments of `achat`."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from llamarail._backends.remote import SAMPLING
from llamarail._chat.messages import Message, read_messages
from llamarail._chat.response_format import response_constraint
from llamarail._constraint import Constraint
from llamarail._frontends.gbnf import gbnf
from llamarail._frontends.schema import json_schema
from llamarail._frontends.text import choice, regex
from llamarail._frontends.tools import chosen_tools
from llamarail._serve.errors import ApiError, bad_field, blaming
from llamarail._tasks.settings import MAX_SEED, Options, Settings
from llamarail._tasks.turn import Turn, reply_format

_ROLES = ("system", "user", "assistant", "tool")
_CONSTRAINING = ("structured_outputs", "response_format", "tools", "functions")
# Fields that cannot be honoured, each with the values that have no effect.
_DEFAULTS_ONLY: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "store": [False],
    "verbosity": ["medium"],
    "include_obfuscation": [False],
}
# They are for the caller's own records, and have no bearing on the answer.
_IGNORED = ("user", "metadata", "safety_identifier", "prompt_cache_key")


class _Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_no_op_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value
            for name, value in data.items()
            if value is not None and name not in _IGNORED
            if value not in _DEFAULTS_ONLY.get(name, ())
        }


class _StreamOptions(_Fields):
    include_usage: bool = False


class _StructuredOutputs(_Fields):
    """vLLM's extension."""

    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_: Any = Field(None, alias="json")
    json_object: Literal[True] | None = None


class _Body(_Fields):
    model: str | None = None
    messages: list[dict[str, Any]]
    n: int = Field(1, ge=1)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: Any = ()
    response_format: dict[str, Any] | None = None
    structured_outputs: _StructuredOutputs | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    functions: list[dict[str, Any]] = []
    function_call: Any = "auto"
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None


@dataclass(frozen=True)
class Chat:
    """A request, checked and compiled."""

    model: str | None
    turn: Turn
    # The fields that constrain the reply, to blame if the back end cannot enforce them.
    constraining: list[str]
    options: Options
    stops: list[str]
    n: int
    is_streamed: bool
    includes_usage: bool
    is_legacy: bool

    def choice(self, index: int) -> "Chat":
        """Each choice needs a seed of its own, or all would be alike."""
        if (seed := self.options.get("seed")) in (None, -1):
            return self
        assert seed is not None
        return replace(self, options=self.options | {"seed": (seed + index) % (MAX_SEED + 1)})


def read_chat(data: bytes, defaults: Options) -> Chat:
    """It compiles, so it must not run on the event loop."""
    body = _parse(data)
    turn = _turn(body)
    return Chat(
        body.model,
        turn,
        [name for name in _CONSTRAINING if getattr(body, name)],
        _options(body, defaults),
        _stops(body.stop, is_constrained=turn.output is not None),
        body.n,
        body.stream,
        body.stream_options.include_usage,
        bool(body.functions),
    )


def _parse(data: bytes) -> _Body:
    try:
        return _Body.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
    if not first["loc"]:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"the body must be a JSON object: {first['msg']}")
    param = ".".join(map(str, first["loc"]))
    if first["type"] != "extra_forbidden":
        raise bad_field(param, first["msg"])
    if values := _DEFAULTS_ONLY.get(str(first["loc"][-1])):
        raise bad_field(param, f"only {' or '.join(map(json.dumps, values))} is supported")
    raise bad_field(param, "this field is not supported")


def _turn(body: _Body) -> Turn:
    is_legacy = bool(body.functions) or body.function_call != "auto"
    if is_legacy and (body.tools or body.tool_choice != "auto"):
        raise bad_field("functions", "it cannot be used together with tools")
    names = ("functions", "function_call") if is_legacy else ("tools", "tool_choice")
    tools, tool_choice = (getattr(body, name) for name in names)
    is_parallel = body.parallel_tool_calls and not is_legacy
    turn = Turn(_messages(body.messages), tools, tool_choice, is_parallel, _output(body))
    with blaming(names[0]):
        chosen_tools(tools, None)
    with blaming(names[1]):
        chosen_tools(tools, tool_choice)
    with blaming(names[0]):
        reply_format(turn)  # Compile now, so that an error names this field.
    return turn


def _messages(given: list[dict[str, Any]]) -> list[Message]:
    with blaming("messages"):
        messages = read_messages(given)
        for number, message in enumerate(messages):
            if message["role"] not in _ROLES:
                raise ValueError(f"messages[{number}] has the unknown role {message['role']!r}")
            if message.get("images"):
                raise ValueError(f"messages[{number}] has images, and only text is supported")
    return messages


def _output(body: _Body) -> Constraint[Any] | None:
    with blaming("response_format"):
        output = response_constraint(body.response_format)
    if body.structured_outputs is None:
        return output
    given = body.structured_outputs.model_dump(by_alias=True, exclude_unset=True)
    if output is not None:
        raise bad_field("structured_outputs", "it cannot be used together with response_format")
    if len(given) != 1:
        raise bad_field("structured_outputs", "give one of regex, choice, grammar or json")
    ((kind, source),) = given.items()
    with blaming(f"structured_outputs.{kind}"):
        return _compiled(kind, json.dumps(source))


@lru_cache(maxsize=32)
def _compiled(kind: str, source_json: str) -> Constraint[Any]:
    source = json.loads(source_json)
    match kind:
        case "regex":
            return regex(source)
        case "choice":
            return choice(source)
        case "grammar":
            return gbnf(source)
    return json_schema(source if kind == "json" else {"type": "object"}, strict=False)


def _options(body: _Body, defaults: Options) -> Options:
    if len({body.max_tokens, body.max_completion_tokens} - {None}) > 1:
        raise bad_field("max_completion_tokens", "it differs from max_tokens")
    options: dict[str, Any] = dict(defaults)
    for name in (*SAMPLING, "max_tokens", "max_completion_tokens"):
        if (value := getattr(body, name)) is not None:
            option = "max_tokens" if name == "max_completion_tokens" else name
            # OpenAI's seeds have 64 bits, and vLLM's top_k is -1 for no limit.
            if option == "seed" and value != -1:
                value %= MAX_SEED + 1
            options[option] = 0 if (option, value) == ("top_k", -1) else value
            with blaming(name):
                Settings(**options)
    if body.reasoning_effort == "none":
        options |= {"thinking": False, "thinking_budget": None}
    elif body.reasoning_effort:
        options["thinking"] = True
    return cast(Options, options)


def _stops(stop: Any, *, is_constrained: bool) -> list[str]:
    stops = [stop] if isinstance(stop, str) else stop
    if not isinstance(stops, list | tuple) or not all(isinstance(it, str) for it in stops):
        raise bad_field("stop", "it must be a string or a list of strings")
    if len(stops) > 16:
        raise bad_field("stop", "it may have at most 16 strings")
    if stops and is_constrained:
        raise bad_field("stop", "it could cut a constrained answer short")
    return list(stops)
