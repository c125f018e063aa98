"""What OpenAI's two APIs ask for alike, and the `Chat` that a request of either is read into."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from llamarail._backends.remote import SAMPLING
from llamarail._chat.messages import Message, calls_in, read_messages
from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends.lark import from_lark
from llamarail._frontends.schema import from_json_schema
from llamarail._frontends.text import from_choice, from_gbnf, from_regex, is_lark
from llamarail._frontends.tools import chosen_tools
from llamarail._tasks.request import Request
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import MAX_SEED, FieldError, Options, Settings, Tuning
from llamarail._tasks.turn import Turn, compiled_tools

Json = dict[str, Any]

_MOST_STOPS, _LONGEST_STOP = 16, 1000
# Far more would take minutes to render and tokenize, only to be found too long for the context.
_MOST_MESSAGES, _MOST_TOOLS = 10_000, 2_000
# Of all the pictures in a chat, which take three bytes a pixel. It has room for 64 screenshots.
_MOST_PIXELS = 160_000_000
# The request's other fields set these, and the prompt would be wrong if they were replaced.
_OWN_VARIABLES = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}

# A ban stays finite in single precision, so that the constraint always has a token left.
_Bias = Annotated[float, Field(lt=1e30), AfterValidator(lambda bias: max(bias, -1e30))]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_TokenId = Annotated[int, Field(ge=0, strict=False)]  # In JSON, a key is a string.


@dataclass(frozen=True)
class Chat:
    """A request, checked and compiled."""

    turn: Turn
    options: Options
    tuning: Tuning
    stops: list[str]
    is_streamed: bool
    n: int
    # The fields that constrain the reply, to blame if the back end cannot enforce them.
    constraining: str

    @property
    def messages(self) -> list[Message]:
        return cast(list[Message], self.turn.messages)

    def requests(self, model: Runtime) -> list[Request]:
        """One for each choice, with a seed of its own, or all would be alike."""
        request = model.task(self.turn, self.options, self.tuning).request(self.messages)
        if (seed := request.settings.seed) is None:
            return [request] * self.n
        seeds = ((seed + index) % (MAX_SEED + 1) for index in range(self.n))
        return [replace(request, settings=replace(request.settings, seed=it)) for it in seeds]


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Report the library's complaints about its arguments as a fault of one field."""
    try:
        yield
    except (TypeError, ValueError, ConstraintError) as error:
        raise FieldError(param, str(error)) from error


class Fields(BaseModel):
    """A JSON object of a request. A null counts as absent, and an unknown field is an error."""

    model_config = ConfigDict(strict=True, extra="forbid")

    # The fields that have no bearing on the answer.
    ignored: ClassVar[tuple[str, ...]] = ()
    # The fields that cannot be honoured, each with the one value that asks for nothing.
    defaults_only: ClassVar[Json] = {}

    @classmethod
    def read(cls, data: Json, *, strict: bool | None = None) -> Self:
        try:
            return cls.model_validate(data, strict=strict)
        except ValidationError as error:
            first = error.errors()[0]
        param = ".".join(map(str, first["loc"]))
        if first["type"] != "extra_forbidden":
            raise FieldError(param, first["msg"])
        if param in cls.defaults_only:
            raise FieldError(param, f"only {json.dumps(cls.defaults_only[param])} is supported")
        raise FieldError(param, "this field is not supported")

    @model_validator(mode="before")
    @classmethod
    def _without_no_op_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value
            for name, value in data.items()
            if value is not None and name not in cls.ignored
            if value != cls.defaults_only.get(name)
        }


class StreamOptions(Fields):
    ignored = ("include_obfuscation",)

    include_usage: bool = False


class _StructuredOutputs(Fields):
    """vLLM's extension."""

    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    lark: str | None = None
    json_: Any = Field(None, alias="json")
    json_object: Literal[True] | None = None


class Body(Fields):
    """The fields of both APIs. Some are other servers' extensions, which clients also send."""

    ignored: ClassVar[tuple[str, ...]] = (
        *("user", "metadata", "safety_identifier", "store", "service_tier"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_prompt"),
    )

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    tools: Any = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    structured_outputs: _StructuredOutputs | None = None
    stop: Any = ()
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: _Finite = 0
    presence_penalty: _Finite = 0
    logit_bias: dict[_TokenId, _Bias] = {}
    top_logprobs: int = Field(0, ge=0, le=20)
    chat_template_kwargs: Json = {}

    def _chat(
        self, turn: Turn, options: Options, constraining: list[str], *, logprobs: bool, n: int = 1
    ) -> Chat:
        variables = dict(self.chat_template_kwargs)
        if own := sorted(variables.keys() & _OWN_VARIABLES):
            raise FieldError("chat_template_kwargs", f"it cannot set {own[0]}")
        if (thinks := variables.pop("enable_thinking", None)) is not None:
            if not isinstance(thinks, bool):
                raise FieldError("chat_template_kwargs", "enable_thinking must be true or false")
            options = _with_thinking(options, thinks)
        tuning = Tuning(
            self.frequency_penalty,
            self.presence_penalty,
            self.logit_bias,
            variables,
            logprobs or self.top_logprobs > 0,
            self.top_logprobs,
        )
        given = [name for name in ("structured_outputs", *constraining) if getattr(self, name)]
        # A stop string would cut an answer that must match, so it ends only free text.
        stops = self._stops() if turn.output is None else []
        return Chat(turn, options, tuning, stops, self.stream, n, " or ".join(given))

    def _options(self, defaults: Options, limit: str, effort: str | None) -> Options:
        """`limit` names the field that holds `max_tokens`."""
        options: Json = dict(defaults)
        renamed = {limit: "max_tokens", "repetition_penalty": "repeat_penalty"}
        for name in (*SAMPLING, *renamed):
            if (value := getattr(self, name)) is None:
                continue
            # OpenAI's seeds have 64 bits, and vLLM's top_k is -1 for no limit.
            if name == "seed" and value != -1:
                value %= MAX_SEED + 1
            options[renamed.get(name, name)] = 0 if (name, value) == ("top_k", -1) else value
            with blaming(name):
                Settings(**options)
        checked = cast(Options, options)
        return checked if effort is None else _with_thinking(checked, effort != "none")

    def _output(self, output: Compiled[Any] | None, param: str) -> Compiled[Any] | None:
        """The constraint of the field `param`, or else that of `structured_outputs`."""
        if self.structured_outputs is None:
            return output
        given = self.structured_outputs.model_dump(by_alias=True, exclude_unset=True)
        if output is not None:
            raise FieldError("structured_outputs", f"it cannot be used together with {param}")
        if len(given) != 1:
            raise FieldError(
                "structured_outputs", "give one of regex, choice, grammar, lark or json"
            )
        ((kind, source),) = given.items()
        with blaming(f"structured_outputs.{kind}"):
            return _compiled(kind, json.dumps(source))

    def _stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        if not isinstance(stops, list | tuple) or not all(isinstance(it, str) for it in stops):
            raise FieldError("stop", "it must be a string or a list of strings")
        if len(stops) > _MOST_STOPS or any(len(it) > _LONGEST_STOP for it in stops):
            limits = f"{_MOST_STOPS} strings, of at most {_LONGEST_STOP:,} characters"
            raise FieldError("stop", f"it may have at most {limits}")
        return list(filter(None, stops))


def messages_in(given: Any, param: str) -> list[Message]:
    with blaming(param):
        messages = read_messages(given, _MOST_PIXELS)
    if sum(1 + len(calls_in(message)) for message in messages) > _MOST_MESSAGES:
        raise FieldError(param, f"there may be at most {_MOST_MESSAGES:,} messages and calls")
    return messages


def compiled(turn: Turn, tools: str = "tools", tool_choice: str = "tool_choice") -> Turn:
    """Compile a turn's tools now, so that an error names the field that has the fault."""
    with blaming(tools):
        if len(chosen_tools(turn.tools or [], None)[0]) > _MOST_TOOLS:
            raise ValueError(f"there may be at most {_MOST_TOOLS:,}")
    with blaming(tool_choice):
        chosen, _ = chosen_tools(turn.tools or [], turn.tool_choice)
    with blaming(tools):
        compiled_tools(chosen)
    return turn


def _with_thinking(options: Options, thinks: bool) -> Options:
    budget = options.get("thinking_budget") if thinks else None
    return options | Options(thinking=thinks, thinking_budget=budget)


@lru_cache(maxsize=32)
def _compiled(kind: str, source_json: str) -> Compiled[Any]:
    source = json.loads(source_json)
    match kind:
        case "regex":
            return from_regex(source)
        case "choice":
            return from_choice(source)
        case "grammar" | "lark":
            return from_lark(source) if kind == "lark" or is_lark(source) else from_gbnf(source)
    return from_json_schema(source if kind == "json" else {"type": "object"}, strict=False)
