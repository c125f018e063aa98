"""`chat_handler`: OpenAI's `response_format`, `tools` and `tool_choice` for `llama_cpp.Llama`."""

import inspect
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from llama_cpp import Llama

from llamarail._backends.llama.access import access_to
from llamarail._backends.llama.completions import complete_in_turn, stream_in_turn
from llamarail._backends.llama.loading import check_decoder_only
from llamarail._backends.llama.prompter import Prompter, prompter_for
from llamarail._chat.messages import add_instruction, read_messages
from llamarail._chat.reply import ReplyFormat, reply_format
from llamarail._decode.settings import Settings
from llamarail._errors import BackendError

Json = dict[str, Any]

_COMPLETION_OPTIONS = inspect.signature(Llama.create_completion).parameters.keys()


def chat_handler(
    *,
    on_limit: Literal["raise", "close"] = "raise",
    describe: bool = True,
    chat_template: str | None = None,
    **request: Any,
) -> Any:
    """The `chat_handler` argument of `Llama`. Pass it as it is, or call it first to set options.

    `describe` puts the tools and the schema in the prompt. With `on_limit="close"` a constrained
    reply is steered to a valid ending; otherwise one that is cut has the finish reason "length".
    """
    settings = Settings(on_limit=on_limit, describe=describe)
    if "llama" in request:
        return _handle(settings, chat_template, **request)
    if request:
        raise TypeError(f"chat_handler has no option {next(iter(request))!r}")
    return partial(_handle, settings, chat_template)


def _handle(
    settings: Settings, chat_template: str | None, *, llama: Llama, **request: Any
) -> Json | Iterator[Json]:
    if request.get("logprobs"):
        raise BackendError("llamarail's chat handler does not report logprobs")
    is_legacy = bool(request.get("functions")) and not request.get("tools")
    reply = reply_format(
        request.get("response_format"),
        request.get("functions" if is_legacy else "tools"),
        request.get("function_call" if is_legacy else "tool_choice"),
    )
    options = {key: request[key] for key in request.keys() & _COMPLETION_OPTIONS - {"logprobs"}}
    options.setdefault("max_tokens", None)
    with access_to(llama).using():
        check_decoder_only(llama)
        prompt = _prompt(prompter_for(llama, chat_template), request["messages"], reply, settings)
        writer = _ReplyWriter(reply, _constrain(llama, reply, options, settings), is_legacy)
    if options.get("stream"):
        return writer.chunks(stream_in_turn(llama, prompt, options))
    return writer.completion(complete_in_turn(llama, prompt, options))


def _prompt(prompter: Prompter, chat: Any, reply: ReplyFormat, settings: Settings) -> list[int]:
    messages = read_messages(chat)
    if reply.whole is not None and settings.describe:
        add_instruction(messages, reply.whole._definition.describe())
    return prompter.tokenize(prompter.render(messages, thinks=False if reply.whole else None))


def _constrain(
    llama: Llama, reply: ReplyFormat, options: Json, settings: Settings
) -> Callable[[], None]:
    """Add the masks to the options, and return what raises any error that they meet."""
    if reply.whole is None:
        return lambda: None
    if options.get("grammar") is not None:
        raise ValueError("grammar cannot be used together with response_format or tools")
    if reply.whole is reply.calls or reply.content is not None:
        options["stop"] = None  # A stop string would cut the JSON.
    max_tokens = options["max_tokens"]
    processor = options["logits_processor"] = reply.whole.logits_processor(
        llama,
        before=options.get("logits_processor") or (),
        on_limit=settings.on_limit,
        max_tokens=max_tokens if max_tokens and max_tokens > 0 else None,
    )
    return processor.raise_if_failed


@dataclass(frozen=True)
class _ReplyWriter:
    """Turns llama-cpp-python's text completions into OpenAI's chat shapes."""

    reply: ReplyFormat
    raise_if_failed: Callable[[], None]
    # Whether the request used `functions`, which came before `tools`.
    is_legacy: bool

    def completion(self, result: Json) -> Json:
        text = result["choices"][0]["text"]
        reason = self._finish_reason(text, result["choices"][0]["finish_reason"])
        name, body = self.reply.split(text, reason)
        message: Json = {"role": "assistant", "content": body}
        if name is not None:
            message |= {"content": None, **self._call({"name": name, "arguments": body})}
        return {
            **_envelope(result, "chat.completion", reason, message=message),
            "usage": result["usage"],
        }

    def chunks(self, results: Iterator[Json]) -> Iterator[Json]:
        text, sent = "", None
        for result in results:
            chunk = partial(_envelope, result, "chat.completion.chunk")
            text += result["choices"][0]["text"]
            ending = result["choices"][0]["finish_reason"]
            reason = ending and self._finish_reason(text, ending)
            if sent is None and not reason and self.reply.is_undecided(text):
                continue
            name, body = self.reply.split(text, reason)
            if sent is None:
                opening = (
                    {} if name is None else self._call({"name": name, "arguments": ""}, index=0)
                )
                yield chunk(None, delta={"role": "assistant", **opening})
                sent = 0
            if new := body[sent:]:
                more = {"content": new} if name is None else self._call({"arguments": new}, index=0)
                yield chunk(None, delta=more)
                sent = len(body)
            if reason:
                yield chunk(reason, delta={})

    def _finish_reason(self, text: str, ending: str) -> str:
        """OpenAI's word for the ending, once a finished text has been validated."""
        self.raise_if_failed()
        name, _ = self.reply.split(text)
        judge = self.reply.judge_of(name)
        if judge is None:
            return ending
        # llama-cpp-python also says "length" when the last token completes the text.
        if ending == "length" and not judge.matches(text):
            return ending
        judge.parse(text)
        if name is None:
            return "stop"
        return "function_call" if self.is_legacy else "tool_calls"

    def _call(self, function: Json, **position: int) -> Json:
        if self.is_legacy:
            return {"function_call": function}
        if "name" not in function:
            return {"tool_calls": [{**position, "function": function}]}
        identity = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
        return {"tool_calls": [{**position, **identity, "function": function}]}


def _envelope(result: Json, kind: str, finish_reason: str | None, **body: Json) -> Json:
    return {
        "id": f"chat{result['id']}",
        "object": kind,
        "created": result["created"],
        "model": result["model"],
        "choices": [{"index": 0, **body, "logprobs": None, "finish_reason": finish_reason}],
    }
