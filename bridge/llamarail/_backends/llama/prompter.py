"""A chat as the tokens of one model. Only the template's own text can become a marker."""

from weakref import WeakKeyDictionary

from llama_cpp import Llama

from llamarail._backends.llama.tokenizer import Tokenizer
from llamarail._chat.flow import result_of
from llamarail._chat.jinja import CHATML, JinjaTemplate
from llamarail._chat.markers import Shield
from llamarail._chat.messages import Message
from llamarail._chat.template import RenderedChat


class Prompter:
    """A model's tokenizer and its chat template. The model must stay open."""

    def __init__(self, llm: Llama, source: str) -> None:
        self.tokenizer = tokenizer = Tokenizer(llm, source)
        bos, eos = (tokenizer.spelling(t).decode() for t in (llm.token_bos(), llm.token_eos()))
        self._template = JinjaTemplate(source, bos=bos, eos=eos)
        self._shield = Shield([*tokenizer.controls, *self._template.family.thinking_markers])

    def render(
        self, messages: list[Message], *, thinks: bool | None, thinking_end: str | None = None
    ) -> RenderedChat:
        return result_of(
            self._template.render(messages, self._shield, thinks=thinks, thinking_end=thinking_end)
        )

    def tokenize(self, chat: RenderedChat) -> list[int]:
        tokenizer = self.tokenizer
        first, *rest = (piece.encode() for piece in chat.pieces)
        tokens = tokenizer.tokenize(first, special=True)
        for piece in rest:
            # The newline takes the space that SentencePiece puts in front of a text.
            skipped = len(tokenizer.tokenize(b"\n"))
            tokens += tokenizer.tokenize(b"\n" + piece, special=True)[skipped:]
        if tokenizer.bos is not None and tokens[:1] != [tokenizer.bos]:
            tokens.insert(0, tokenizer.bos)
        return tokens


_prompters: WeakKeyDictionary[Llama, dict[str, Prompter]] = WeakKeyDictionary()


def prompter_for(llm: Llama, chat_template: str | None = None) -> Prompter:
    """The prompter for the model's own template, or for another in its place."""
    source = chat_template or llm.metadata.get("tokenizer.chat_template") or CHATML
    known = _prompters.setdefault(llm, {})
    if source not in known:
        known[source] = Prompter(llm, source)
    return known[source]
