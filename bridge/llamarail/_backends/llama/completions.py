"""`Llama.create_completion` for callers that share a model, and so must take turns."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from llama_cpp import Llama, StoppingCriteriaList

from llamarail._backends.llama.access import access_to

Json = dict[str, Any]


def complete_in_turn(llm: Llama, prompt: list[int], options: Json) -> Json:
    access = access_to(llm)
    with access.turn():
        result: Json = _create(llm, prompt, options)
    access.check_open()
    return result


def stream_in_turn(llm: Llama, prompt: list[int], options: Json) -> Iterator[Json]:
    """A paused stream keeps nobody waiting: whoever comes next first reads it to its end."""
    access, stream = access_to(llm), _Stream(_create(llm, prompt, options))
    while True:
        with access.turn(finish=stream.read_rest):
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
