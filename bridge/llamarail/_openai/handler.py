"""`chat_handler`: OpenAI's `response_format`, `tools` and `tool_choice` for `llama_cpp.Llama`."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from weakref import WeakValueDictionary

from llama_cpp import Llama

from llamarail._backends.base import runtime_of
from llamarail._backends.llama import native
from llamarail._backends.llama.backend import LlamaCpp
from llamarail._openai.choice import Event, Writer, write
from llamarail._openai.completions import CompletionBody
from llamarail._openai.request import Chat, Json
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import FieldError, Options, Settings

# The options of `create_chat_completion` that OpenAI's API lacks, by their names in `Tuning`.
_OWN_OPTIONS = ("logits_processor", "typical_p", "mirostat_mode", "mirostat_tau", "mirostat_eta")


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
    try:
        fields = _as_body(request, llama) | {"parallel_tool_calls": is_parallel}
        body = CompletionBody.read(fields, strict=False)  # Python's callers may pass 1 for True.
        chat = _with_own_options(body.chat(options), request)
    except FieldError as error:
        raise error.__cause__ or error from None  # The library's own class tells a caller more.
    model = _model_for(llama, chat_template)
    (first,) = chat.requests(model)
    writer = body.writer(body.model or llama.model_path, chat)
    chunks = _chunks(write(model, first, chat), writer)
    if chat.is_streamed:
        return chunks
    for _ in chunks:
        pass
    return writer.whole()


def _as_body(request: Json, llm: Llama) -> Json:
    """The arguments of `create_chat_completion` in OpenAI's terms."""
    fields = request.keys() & CompletionBody.model_fields.keys()
    body = {name: request[name] for name in fields if request[name] is not None}
    body["top_k"] = max(body.get("top_k", Settings.top_k), 0)
    if body.get("temperature", 0) < 0:  # In llama-cpp-python this is plain sampling.
        body |= {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    if body.get("max_tokens", 1) <= 0:
        del body["max_tokens"]
    if grammar := request.get("grammar"):
        body["structured_outputs"] = {"grammar": native.grammar_text(grammar)}
    llm.set_seed(body.setdefault("seed", native.next_seed(llm)))
    return body


def _with_own_options(chat: Chat, request: Json) -> Chat:
    given = {name: request[name] for name in _OWN_OPTIONS if request.get(name) is not None}
    chat = replace(chat, tuning=replace(chat.tuning, **given))
    # llama-cpp-python does not show the model its grammar.
    is_hidden = request.get("grammar") and not chat.turn.tools
    return replace(chat, options=chat.options | {"describe": False}) if is_hidden else chat


def _chunks(events: Generator[Event, None, None], writer: Writer) -> Iterator[Json]:
    with closing(events):
        for event in events:
            yield from writer.add(0, event)


def _model_for(llm: Llama, chat_template: str | None) -> Runtime:
    """Calls in progress share one, and take turns. Nothing else keeps the `Llama` alive."""
    key = (id(llm), chat_template)
    model = _in_use.get(key) or runtime_of(LlamaCpp(llm, chat_template=chat_template, parallel=1))
    return _in_use.setdefault(key, model)


_in_use: WeakValueDictionary[tuple[int, str | None], Runtime] = WeakValueDictionary()
