"""`chat_handler`: OpenAI's `response_format`, `tools` and `tool_choice` for `llama_cpp.Llama`."""

from collections.abc import Generator, Iterator
from functools import partial
from random import Random
from typing import Any, Literal, cast

from llama_cpp import Llama

from llamarail._backends.llama.completions import free_reply
from llamarail._backends.llama.handler_model import HandlerModel, HandlerOptions
from llamarail._backends.llama.samplers import Tuning
from llamarail._backends.openai_shapes import Event, ResponseBuilder
from llamarail._backends.remote import SAMPLING
from llamarail._chat.response_format import response_constraint
from llamarail._errors import BackendError
from llamarail._frontends.tools import chosen_tools
from llamarail._tasks.settings import MAX_SEED, Options, Settings
from llamarail._tasks.turn import Turn

Json = dict[str, Any]


def chat_handler(
    *,
    on_limit: Literal["raise", "close"] = "raise",
    describe: bool = True,
    chat_template: str | None = None,
    parallel_tool_calls: bool = True,
    thinking: bool | None = None,
    thinking_budget: int | None = None,
    thinking_end: str | None = None,
    **request: Any,
) -> Any:
    """The `chat_handler` argument of `Llama`. Pass it as it is, or call it first to set options.

    They are those of `chat`, for which `create_chat_completion` has no room. With
    `on_limit="close"` a constrained reply is steered to a valid ending; otherwise one that is cut
    has the finish reason "length".
    """
    options = Options(
        on_limit=on_limit,
        describe=describe,
        thinking=thinking,
        thinking_budget=thinking_budget,
        thinking_end=thinking_end,
    )
    Settings(**options)
    handle = partial(_handle, options, chat_template, parallel_tool_calls)
    if "llama" in request:
        return handle(**request)
    if request:
        raise TypeError(f"chat_handler has no option {next(iter(request))!r}")
    return handle


def _handle(
    options: Options, chat_template: str | None, is_parallel: bool, *, llama: Llama, **request: Any
) -> Json | Iterator[Json]:
    if request.get("logprobs"):
        raise BackendError("llamarail's chat handler does not report logprobs")
    is_legacy = bool(request.get("functions")) and not request.get("tools")
    turn = Turn(
        request["messages"],
        request.get("functions" if is_legacy else "tools"),
        request.get("function_call" if is_legacy else "tool_choice"),
        is_parallel and not is_legacy,
        response_constraint(request.get("response_format")),
    )
    if (
        turn.output
        or chosen_tools(turn.tools or [], turn.tool_choice)[0]
        or Settings(**options).thinks
    ):
        events = _constrained_reply(HandlerModel.of(llama, chat_template), turn, options, request)
    else:
        events = free_reply(llama, chat_template, request)
    builder = ResponseBuilder(request.get("model") or llama.model_path, is_legacy)
    return builder.chunks(events) if request.get("stream") else builder.completion(events)


def _constrained_reply(
    model: HandlerModel, turn: Turn, options: Options, request: Json
) -> Generator[Event, None, None]:
    if request.get("grammar") is not None:
        raise ValueError("grammar cannot be used together with response_format, tools or thinking")
    given = {key: value for key, value in request.items() if value is not None}
    sampling = {key: given[key] for key in given.keys() & SAMPLING}
    sampling["top_k"] = max(sampling.get("top_k", Settings.top_k), 0)
    if sampling.get("temperature", 0) < 0:  # In llama-cpp-python this is plain sampling.
        sampling |= {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    if given.get("max_tokens", 0) > 0:
        sampling["max_tokens"] = given["max_tokens"]
    # As in `create_completion`, each seed follows from the last, starting with the `Llama`'s.
    model.llm.set_seed(sampling.setdefault("seed", Random(model.llm._seed).randint(0, MAX_SEED)))
    stop = given.get("stop", ())
    handler_options = HandlerOptions(
        Tuning(**{key: given[key] for key in given.keys() & Tuning._fields}),
        given.get("logits_processor", ()),
        given.get("logit_bias", {}),
        # A stop string would cut an output's JSON.
        stops=() if turn.output else [stop] if isinstance(stop, str) else stop,
    )
    return model.reply_events(turn, handler_options, options | cast(Options, sampling))
