"""`LlamaCpp`: a GGUF model in this process."""

import codecs
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self, Unpack

import llama_cpp
from llama_cpp import Llama

from llamarail._backends.base import Backend, Events, Piece, validate
from llamarail._backends.llama.context import (
    UnloadableError,
    check_decoder_only,
    check_open,
    lock_for,
    open_model,
)
from llamarail._backends.llama.decoding import Decoding
from llamarail._backends.llama.guides import GrammarGuide, Guide, MaskGuide
from llamarail._backends.llama.prompter import prompter_for
from llamarail._backends.ollama.store import find_model
from llamarail._backends.request import Request
from llamarail._backends.results import Step
from llamarail._chat.messages import Prompt
from llamarail._chat.template import RenderedChat
from llamarail._chat.thinking import Thoughts
from llamarail._decode.settings import Options
from llamarail._errors import BackendError, LlamarailWarning
from llamarail_jit import compiler

Engine = Literal["auto", "masks", "gbnf"]


class LlamaCpp(Backend):
    """A model run by llama-cpp-python: a GGUF file, or a `llama_cpp.Llama` that is already open.

    `engine="gbnf"` uses llama.cpp's own grammar sampler in place of the masks, and `"auto"` does so
    only where Numba cannot be imported. `jump_forward` writes forced text without sampling it.
    `chat_template` is Jinja text to use in place of the model's. Other options go to `Llama`.
    """

    _can_close = True

    def __init__(
        self,
        model: str | os.PathLike[str] | Llama,
        *,
        engine: Engine = "auto",
        jump_forward: bool = True,
        chat_template: str | None = None,
        **llama_options: Any,
    ) -> None:
        self.engine = _choose_engine(engine)
        self.jump_forward = jump_forward
        self._owns_model = not isinstance(model, Llama)
        self.llm = _llama_for(model, llama_options)
        self._prompter = prompter_for(self.llm, chat_template)
        self._turn = lock_for(self.llm)
        self._context_size = self.llm.n_ctx()
        if self._owns_model and "n_ctx" not in llama_options:
            trained = llama_cpp.llama_model_n_ctx_train(self.llm.model)
            self._context_size = min(self._context_size, trained or self._context_size)

    @classmethod
    def from_ollama(cls, name: str, **options: Any) -> Self:
        """Open the weights of an installed Ollama model, such as `"llama3.2:3b"`."""
        stored = find_model(name)
        try:
            model = cls(stored.weights, **options)
        except UnloadableError as error:
            raise BackendError(stored.why_unloadable(error)) from error
        for caveat in stored.caveats(model.llm.metadata, options):
            warnings.warn(caveat, LlamarailWarning, stacklevel=2)
        return model

    def close(self) -> None:
        """Free the model, unless it was passed in open."""
        if self._owns_model:
            with self._turn:
                self.llm.close()

    def _write(self, request: Request) -> Events:
        decoding = self._decoding(request)
        thoughts = decoding.thinking and Thoughts(decoding.thinking)
        new_decoder = codecs.getincrementaldecoder("utf-8")
        # Thoughts are free bytes, and a budget may cut them inside a character.
        thought_decoder, answer_decoder = new_decoder("ignore"), new_decoder("replace")
        for step in decoding.steps(jump_forward=self.jump_forward):
            if not step.is_thought:
                yield Piece(answer_decoder.decode(step.piece))
            elif thoughts and not thoughts.is_over:
                yield Piece(thoughts.add(thought_decoder.decode(step.piece)), is_thought=True)
        yield decoding.ending

    def _explain(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Iterator[Step]:
        """A generation token by token. After the last step it raises what `generate` would."""
        request = self._request(prompt, constraint, options)
        decoding = self._decoding(request)
        answer = bytearray()
        for step in decoding.steps(jump_forward=self.jump_forward):
            answer += b"" if step.is_thought else step.piece
            yield step
        validate(request, answer.decode(errors="ignore"), None, decoding.ending, stacklevel=3)

    def _render(self, request: Request) -> str:
        return self._chat(request).text

    def _chat(self, request: Request) -> RenderedChat:
        thinks, end = request.settings.thinks, request.settings.thinking_end
        return self._prompter.render(request.messages, thinks=thinks, thinking_end=end)

    def _decoding(self, request: Request) -> Decoding:
        check_open(self.llm)
        chat = self._chat(request)
        prompt = self._prompter.tokenize(chat)
        room = self._context_size - len(prompt)
        if room <= 0:
            raise BackendError(
                f"the prompt has {len(prompt):,} tokens and the context holds "
                f"{self._context_size:,}: shorten it, or open the model with a larger n_ctx"
            )
        return Decoding(
            self.llm,
            self._prompter.tokenizer,
            prompt,
            room,
            self._guide(request),
            request.settings,
            chat.thinking,
        )

    def _guide(self, request: Request) -> Guide:
        tokenizer = self._prompter.tokenizer
        close = request.settings.on_limit == "close"
        if self.engine == "masks":
            return MaskGuide(request.constraint.matcher(tokenizer.vocab), tokenizer, close=close)
        if close:
            raise BackendError(
                'engine="gbnf" cannot steer to an ending: on_limit="close" needs the masks'
            )
        return GrammarGuide(self.llm, request.constraint.to_gbnf(), tokenizer)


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
    message = f"{problem}, so llama.cpp's slower GBNF sampler is used in place of the masks"
    warnings.warn(message, LlamarailWarning, stacklevel=3)
    return "gbnf"


def _llama_for(model: str | os.PathLike[str] | Llama, options: dict[str, Any]) -> Llama:
    if options.keys() & {"chat_format", "chat_handler"}:
        raise TypeError("LlamaCpp uses the model's own template: pass chat_template to replace it")
    if isinstance(model, Llama):
        if options:
            raise TypeError(f"{', '.join(options)} cannot be set on a Llama that is already open")
        check_open(model)
    elif isinstance(model, (str, os.PathLike)):
        model = open_model(Path(model).expanduser(), options)
    else:
        raise TypeError(f"expected a path or a llama_cpp.Llama, not {type(model).__name__}")
    if model.model_params.vocab_only:
        raise BackendError("a model opened with vocab_only=True has no weights to generate with")
    check_decoder_only(model)
    return model
