"""Chat messages to prompt tokens. Only the template's own text can become a control token."""

import re
import secrets
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from llama_cpp import Llama
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from llamarail._backends.llama.tokenizer import tokenizer_for
from llamarail._errors import BackendError

# For a model that has no template. llama-server falls back on the same format.
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)

# While the template runs, this and a token id stand in for a control token's spelling in a
# message. Digits pass unchanged through a template's filters, and no text holds these by chance.
_STAND_IN = f"{secrets.randbits(128):039}"
_STAND_INS = re.compile(_STAND_IN + r"(\d{10})")

_formatter = lru_cache(maxsize=8)(Jinja2ChatFormatter)


class ChatTemplate:
    """The model's own Jinja template, or `source` in its place."""

    def __init__(self, llm: Llama, source: str | None = None) -> None:
        self._llm = llm
        self._source = source
        self._tokenizer = tokenizer_for(llm)

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """The prompt as text, to be finished by `tokenize`."""
        llm, tokenizer = self._llm, self._tokenizer
        source = self._source or llm.metadata.get("tokenizer.chat_template") or _CHATML
        eos, bos = (tokenizer.spelling(t).decode() for t in (llm.token_eos(), llm.token_bos()))
        shielded = _map_strings(self._shield, messages)
        try:
            return _formatter(source, eos, bos)(messages=shielded, **variables).prompt
        except Exception as error:  # A template is a program, and may raise anything.
            raise BackendError(f"the chat template failed: {error}") from error

    def tokenize(self, rendered: str) -> list[int]:
        tokenizer = self._tokenizer
        if _STAND_IN not in rendered:
            tokens = tokenizer.tokenize(rendered.encode(), special=True)
        else:
            tokens = []
            for part in tokenizer.control_pattern.split(rendered):
                if part in tokenizer.controls:
                    tokens.append(tokenizer.controls[part])
                elif part:
                    tokens += tokenizer.tokenize(self._restore(part).encode())
        if tokenizer.bos is not None and tokens[:1] != [tokenizer.bos]:
            tokens.insert(0, tokenizer.bos)
        if not tokens:
            raise BackendError("the chat template gave an empty prompt")
        return tokens

    def _shield(self, text: str) -> str:
        controls = self._tokenizer.controls
        return self._tokenizer.control_pattern.sub(
            lambda m: f"{_STAND_IN}{controls[m[0]]:010}", text
        )

    def _restore(self, text: str) -> str:
        return _STAND_INS.sub(lambda m: self._tokenizer.spelling(int(m[1])).decode(), text)


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_map_strings(change, k): _map_strings(change, v) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return [_map_strings(change, item) for item in value]
    return value
