"""`Llama.create_completion` for callers that share a model, and so must take turns."""

import inspect
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from llama_cpp import Llama, StoppingCriteriaList

from llamarail._backends.llama.access import access_to
from llamarail._backends.llama.loading import check_decoder_only
from llamarail._backends.llama.prompter import prompter_for
from llamarail._backends.openai_shapes import Event, Finish
from llamarail._chat.messages import read_messages
from llamarail._tasks.turn import Delta

Json = dict[str, Any]

_OPTIONS = inspect.signature(Llama.create_completion).parameters.keys() - {"logprobs"}


def free_reply(
    llm: Llama, chat_template: str | None, request: Json
) -> Generator[Event, None, None]:
    """The reply to a chat that nothing constrains, just as llama-cpp-python would write it."""
    options = {"max_tokens": None} | {key: request[key] for key in request.keys() & _OPTIONS}
    with access_to(llm).using():
        check_decoder_only(llm)
        prompter = prompter_for(llm, chat_template)
        prompt = prompter.tokenize(prompter.render(read_messages(request["messages"]), thinks=None))
    if options.get("stream"):
        return _events(_stream_exclusively(llm, prompt, options))
    return _events([_complete_exclusively(llm, prompt, options)])


def _events(results: Iterable[Json]) -> Generator[Event, None, None]:
    for result in results:
        (choice,) = result["choices"]
        if choice["text"]:
            yield Delta(choice["text"])
        if choice["finish_reason"]:
            yield Finish(choice["finish_reason"], result.get("usage"))


def _complete_exclusively(llm: Llama, prompt: list[int], options: Json) -> Json:
    access = access_to(llm)
    with access.exclusive():
        result: Json = _create(llm, prompt, options)
    access.check_open()
    return result


def _stream_exclusively(llm: Llama, prompt: list[int], options: Json) -> Iterator[Json]:
    """A paused stream keeps nobody waiting: whoever comes next first reads it to its end."""
    access, stream = access_to(llm), _Stream(_create(llm, prompt, options))
    while True:
        with access.exclusive(finish=stream.read_rest):
            chunk = stream.next()
        access.check_open()
        if chunk is None:
            return
        yield chunk


class _Stream:
    def __init__(self, chunks: Iterator[Json]) -> None:
        self._chunks = chunks
        self._read: deque[Json] = deque()
        self._error: Exception | None = None

    def next(self) -> Json | None:
        if self._read:
            return self._read.popleft()
        if self._error:
            raise self._error
        return next(self._chunks, None)

    def read_rest(self) -> None:
        try:
            self._read += self._chunks
        except Exception as error:  # It belongs to the stream's own reader.
            self._error = error


def _create(llm: Llama, prompt: list[int], options: Json) -> Any:
    """The generation stops early if the model is being closed."""
    access = access_to(llm)
    stops = [*(options.get("stopping_criteria") or ()), lambda tokens, logits: access.is_closed]
    options = options | {"stopping_criteria": StoppingCriteriaList(stops)}
    return llm.create_completion(prompt, **options)
