"""`LlamaCpp`: a GGUF model in this process."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeVar, cast

from llama_cpp import Llama

from llamarail._backends.base import Backend
from llamarail._backends.llama import native
from llamarail._backends.llama.access import access_to
from llamarail._backends.llama.cache import SPARE_PREFIXES
from llamarail._backends.llama.job import WritingJob
from llamarail._backends.llama.loading import UnloadableError, llama_for
from llamarail._backends.llama.probabilities import Scorer
from llamarail._backends.llama.prompter import NO_PROJECTOR, TokenizedChat, prompter_for, room_after
from llamarail._backends.llama.runner import Runner, run_together
from llamarail._backends.llama.samplers import GrammarGuide, TokenSampler
from llamarail._backends.llama.vision import Vision
from llamarail._backends.llama.warmup import start_warmup
from llamarail._backends.ollama.store import find_model
from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.messages import Prompt
from llamarail._chat.template import RenderedChat
from llamarail._constraint import Constraint, as_compiled
from llamarail._decode.corrections import EndingsCorrection, LayoutCorrection
from llamarail._decode.drafts import Drafter
from llamarail._decode.guide import Guide, MaskGuide
from llamarail._decode.sequence import Correction, Sequence, Step
from llamarail._decode.thinking import ThinkingPhase
from llamarail._engine.tokens import ids_of
from llamarail._errors import BackendError, warn
from llamarail._model_files import fingerprint, projector_file, projector_named
from llamarail._tasks.flows import TaskFlow, last_partial
from llamarail._tasks.request import Request, Task
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import UNTUNED, Options, Tuning
from llamarail._tasks.transcript import Event, Events, Transcript
from llamarail_jit import compiler

T = TypeVar("T")
Engine = Literal["auto", "masks", "gbnf"]

DEFAULT_PARALLEL = 8


class LlamaCpp(Backend):
    """A model run by llama-cpp-python: a GGUF file, `"hf:OWNER/REPO[:QUANT]"`, or an open `Llama`.

    `engine="gbnf"` uses llama.cpp's own grammar sampler in place of the masks, and `"auto"` does so
    only where Numba cannot be imported. `jump_forward` writes forced text without sampling it.
    `drafts` guesses text from the prompt, and has the model check it. `parallel` is the most
    requests in one step. `chat_template` is Jinja text to use in place of the model's. `mmproj` is
    the file of a vision model's projector, which a model opened by name brings, unless it is False.
    Other options go to `Llama`.
    """

    _runtime: "LlamaRuntime"

    def __init__(
        self,
        model: str | os.PathLike[str] | Llama,
        *,
        engine: Engine = "auto",
        jump_forward: bool = True,
        chat_template: str | None = None,
        parallel: int = DEFAULT_PARALLEL,
        drafts: bool = True,
        mmproj: str | os.PathLike[str] | Literal[False] | None = None,
        **llama_options: Any,
    ) -> None:
        super().__init__(
            LlamaRuntime(
                model,
                llama_options,
                engine=engine,
                jump_forward=jump_forward,
                chat_template=chat_template,
                parallel=parallel,
                drafts=drafts,
                mmproj=mmproj,
            )
        )
        self.llm, self.engine = self._runtime.llm, self._runtime.engine

    @classmethod
    def from_ollama(cls, name: str, **options: Any) -> Self:
        """Open the weights of an installed Ollama model, such as `"llama3.2:3b"`."""
        stored = find_model(name)
        if not options.get("lora_path"):
            options["lora_path"] = stored.adapter()
        options.setdefault("mmproj", stored.projector)
        try:
            model = cls(stored.weights, **options)
        except UnloadableError as error:
            raise BackendError(stored.why_unloadable(error)) from error
        if fault := stored.why_unlike(model.llm.metadata, options.get("chat_template")):
            model.close()
            raise BackendError(fault)
        return model

    def probabilities(
        self, prompt: Prompt, choice: Constraint[str], *, calibration: Iterable[Prompt] = ()
    ) -> dict[str, float]:
        if not isinstance(choice, Constraint) or not as_compiled(choice).options:
            raise TypeError("probabilities takes a constraint that was made with choice()")
        if isinstance(calibration, str):
            raise TypeError("calibration takes a list of prompts, not one str")
        task = self._runtime.task(choice, {})
        return self._runtime.scorer.probabilities(
            task.request(prompt), list(map(task.request, calibration))
        )


class LlamaRuntime(Runtime):
    name = "LlamaCpp"
    can_steer_to_end = gives_features = True

    def __init__(
        self,
        model: str | os.PathLike[str] | Llama,
        llama_options: dict[str, Any],
        *,
        engine: Engine,
        jump_forward: bool,
        chat_template: str | None,
        parallel: int,
        drafts: bool,
        mmproj: str | os.PathLike[str] | Literal[False] | None,
    ) -> None:
        self.engine = _choose_engine(engine)
        native.check_bindings()
        most = native.most_sequences() - SPARE_PREFIXES
        if type(parallel) is not int or not 1 <= parallel <= most:
            raise ValueError(f"parallel must be an integer from 1 to {most}, not {parallel!r}")
        self._jump_forward = jump_forward
        self._drafts = drafts
        self._chat_template = chat_template
        self._owns_model = not isinstance(model, Llama)
        self._warmup = start_warmup() if self.engine == "masks" else None
        named = projector_named(mmproj) if mmproj else None
        self.llm = llama_for(model, llama_options)
        brings_one = mmproj is None and not isinstance(model, Llama)
        projector = projector_file(cast(str, model)) if brings_one else named
        self._vision = Vision(self.llm, projector) if projector else None
        self._prompter = prompter_for(self.llm, chat_template)
        self._access = access_to(self.llm)
        self._runner = Runner(self.llm, parallel)
        self._context_size = self.llm.n_ctx()
        if self._owns_model and "n_ctx" not in llama_options:
            trained = native.trained_context(self.llm)
            self._context_size = min(self._context_size, trained or self._context_size)
        self.scorer = Scorer(
            self.llm, self._runner, self._prompter, self._vision, self._context_size
        )
        if self._vision and mmproj:
            self._vision.load()

    def close(self) -> None:
        """A model that was passed in open stays open."""
        if self._owns_model and self._access.shut():
            self.llm.close()
        with suppress(BackendError):
            self._runner.stop()
            if self._vision:
                with self._access.exclusive():
                    self._vision.close()

    def task(self, output: object, options: Options, tuning: Tuning = UNTUNED) -> Task:
        self._access.check_open()  # In a forked child, compiling may wait on a lost thread's lock.
        return super().task(output, options, tuning)

    def identity(self) -> list[str]:
        # Without jumps, a value's first token is chosen at another place.
        jumps = self._jump_forward and self.engine == "masks"
        return [*self._fingerprints, self._chat_template or "", f"jumps={jumps}"]

    @cached_property
    def _fingerprints(self) -> list[str]:
        projector = self._vision and self._vision.path
        files = self.llm.model_path, getattr(self.llm, "lora_path", None), projector
        return [fingerprint(file) for file in files if file]

    def render(self, request: Request) -> RenderedChat:
        return self._prompter.chat_for(request)

    def why_blind(self) -> str | None:
        return None if self._vision else NO_PROJECTOR

    def write(self, request: Request, *, is_streamed: bool) -> Events:
        with closing(self._steps_and_events(request, is_streamed)) as events:
            yield from (it for it in events if not isinstance(it, Step))

    async def awrite(self, request: Request, *, is_streamed: bool) -> AsyncGenerator[Event, None]:
        job = await asyncio.to_thread(self._job, request, is_streamed)
        with self._runner.running(job):
            while not job.was_read_to_end:
                await self._runner.wait_for(job)
                for event in job.events():
                    yield event

    def run_together(self, flows: Iterable[TaskFlow[T]]) -> Generator[T | Exception, None, None]:
        return run_together(flows, self._runner, partial(self._job, is_streamed=False))

    def width(self) -> int:
        return self._runner.scheduler.parallel

    def explain(self, request: Request) -> Iterator[Step]:
        """A generation token by token. After the last step it raises what `generate` would."""
        transcript = Transcript(request)
        for event in self._steps_and_events(request, is_streamed=True):
            if isinstance(event, Step):
                yield event
            else:
                transcript.add(event)
        self.run(last_partial(transcript))

    def tool_support(self) -> ToolSupport | None:
        with self._access.using():
            return self._prompter.tool_support

    def _steps_and_events(
        self, request: Request, is_streamed: bool
    ) -> Generator[Step | Event, None, None]:
        job = self._job(request, is_streamed)
        with self._runner.running(job):
            while not job.was_read_to_end:
                self._runner.run_until(lambda: job.has_news)
                for event in job.steps_and_events():
                    yield event
                    self._access.check_open()  # The caller may have closed it meanwhile.

    def _job(self, request: Request, is_streamed: bool) -> WritingJob:
        if self._warmup:
            self._warmup.wait()
        corrections = self._corrections(request)
        with self._access.using():
            chat = self._prompter.chat_for(request)
            prompt = self._prompter.tokenize(
                chat, request.user_text, self._vision, self._context_size
            )
            return WritingJob(
                prompt,
                self._sequence(request, chat, prompt, corrections),
                TokenSampler(self.llm, request.settings, prompt.text_tokens),
                chat.thinking,
                is_streamed=is_streamed,
            )

    def _corrections(self, request: Request) -> list[Correction]:
        endings = EndingsCorrection(self._prompter.tokenizer, is_json=request.has_json)
        layout = LayoutCorrection(self._prompter.tokenizer) if request.has_json else None
        calibration = self.scorer.calibration_for(request)
        return [it for it in (endings, layout, calibration) if it]

    def _sequence(
        self,
        request: Request,
        chat: RenderedChat,
        prompt: TokenizedChat,
        corrections: list[Correction],
    ) -> Sequence:
        settings, tokenizer = request.settings, self._prompter.tokenizer
        drafts = self._drafts and self._runner.scheduler.can_rewind
        budget = settings.thinking_budget
        return Sequence(
            self._guide(request),
            tokenizer,
            room=room_after(prompt.tokens, self._context_size),
            max_tokens=settings.max_tokens,
            jump_forward=self._jump_forward,
            thinking=ThinkingPhase(chat.thinking, tokenizer, budget) if chat.thinking else None,
            drafter=self._drafter(request, prompt.text_tokens) if drafts else None,
            corrections=corrections,
            loops=request.loop_detector(),
            lead=request.frame.lead.encode(),
            closing=request.frame.closing.encode(),
            top_logprobs=settings.tuning.top_logprobs,
            features=settings.tuning.features,
        )

    def _drafter(self, request: Request, prompt: list[int]) -> Drafter:
        acceptance = self._runner.scheduler.acceptance_for(request.task_grammar)
        return Drafter(prompt, self._prompter.tokenizer, acceptance, is_json=request.has_json)

    def _guide(self, request: Request) -> Guide:
        tokenizer = self._prompter.tokenizer
        close = request.settings.on_limit == "close"
        if self.engine == "masks":
            return MaskGuide(request.writable.matcher(tokenizer.vocab), close=close)
        if close:
            raise BackendError(
                'engine="gbnf" cannot steer to an ending: on_limit="close" needs the masks'
            )
        named = {it for token in request.constraint.tokens for it in ids_of(token, tokenizer.vocab)}
        return GrammarGuide(self.llm, request.writable.gbnf, tokenizer, named)


def _choose_engine(engine: Engine) -> Literal["masks", "gbnf"]:
    if engine not in ("auto", "masks", "gbnf"):
        raise ValueError(f'engine must be "auto", "masks" or "gbnf", not {engine!r}')
    if engine == "gbnf":
        return "gbnf"
    if compiler.NUMBA_ERROR is None:
        return "masks"
    problem = f"Numba cannot be imported ({compiler.NUMBA_ERROR})"
    if engine == "masks":
        raise BackendError(f'{problem}, and engine="masks" needs it')
    warn(f"{problem}, so llama.cpp's slower GBNF sampler is used in place of the masks")
    return "gbnf"
