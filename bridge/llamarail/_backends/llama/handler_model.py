"""`LlamaCpp` with the options of `create_chat_completion` that `chat` does not have."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
from llama_cpp import Llama

from llamarail._backends.llama.backend import LlamaCpp
from llamarail._backends.llama.callback import Processor, check_some_token, run_processors
from llamarail._backends.llama.job import WritingJob
from llamarail._backends.llama.reader import Reader
from llamarail._backends.llama.samplers import TokenSampler, Tuning
from llamarail._backends.openai_shapes import Event, Finish, finish_reason, usage
from llamarail._backends.stops import Stops
from llamarail._decode.masks import tokens_in
from llamarail._decode.sequence import Logits, Sampler
from llamarail._errors import TruncatedError
from llamarail._tasks.request import Request
from llamarail._tasks.results import Reply
from llamarail._tasks.settings import Options
from llamarail._tasks.turn import Turn
from llamarail_jit.dfa import Mask


@dataclass(frozen=True)
class HandlerOptions:
    tuning: Tuning
    processors: Sequence[Processor]
    bias: Mapping[int, float]
    stops: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class _HandlerRequest(Request):
    handler_options: HandlerOptions
    # `_prepare` puts the job here, so that the token counts are known even if the reply is cut.
    jobs: list[WritingJob] = field(default_factory=list)


class HandlerModel(LlamaCpp):
    @classmethod
    def of(cls, llm: Llama, chat_template: str | None) -> "HandlerModel":
        """Calls in progress share one, and take turns. Nothing else keeps the `Llama` alive."""
        with _lock:
            key = (id(llm), chat_template)
            model = _in_use.get(key) or cls(llm, chat_template=chat_template, parallel=1)
            return _in_use.setdefault(key, model)

    def reply_events(
        self, turn: Turn, handler_options: HandlerOptions, options: Options
    ) -> Generator[Event, None, None]:
        request = _HandlerRequest(
            **vars(self._request(turn.messages, turn, options)), handler_options=handler_options
        )
        return self._events(request)

    def _events(self, request: _HandlerRequest) -> Generator[Event, None, None]:
        stops, reason = Stops(request.handler_options.stops), "stop"
        with closing(self._deltas(request)) as events:
            try:
                for event in events:
                    if isinstance(event, Reply):
                        reason = finish_reason(event)
                    else:
                        yield from stops.add(event)
                        if stops.has_stopped:
                            break
            except TruncatedError:
                reason = "length"
        yield from stops.flush()
        (job,) = request.jobs
        yield Finish(reason, usage(len(job.prompt), job.sequence.spent))

    def _prepare(self, request: Request, is_streamed: bool) -> Reader:
        reader = super()._prepare(request, is_streamed)
        if isinstance(request, _HandlerRequest):
            request.jobs.append(reader.job)
        return reader

    def _sampler(self, request: Request, prompt: list[int]) -> Sampler:
        if not isinstance(request, _HandlerRequest):  # It is a question about the reply.
            return super()._sampler(request, prompt)
        handler_options = request.handler_options
        sampler = TokenSampler(self.llm, request.settings, handler_options.tuning)
        is_plain = not (handler_options.processors or handler_options.bias)
        return sampler if is_plain else _ProcessingSampler(sampler, handler_options, prompt)


class _ProcessingSampler:
    """Runs the caller's logits processors and bias ahead of the mask."""

    def __init__(
        self, sampler: Sampler, handler_options: HandlerOptions, prompt: list[int]
    ) -> None:
        self._sampler = sampler
        self._handler_options = handler_options
        self._prompt = prompt

    def pick(self, logits: Logits, mask: Mask, history: list[int]) -> int:
        input_ids, scores = np.array([*self._prompt, *history], np.intc), logits.copy()
        run_processors(self._handler_options.processors, input_ids, scores)
        for token, bias in self._handler_options.bias.items():
            scores[int(token)] += bias
        check_some_token(scores[tokens_in(mask)])
        return self._sampler.pick(scores, mask, history)


_in_use: WeakValueDictionary[tuple[int, str | None], HandlerModel] = WeakValueDictionary()
_lock = Lock()
