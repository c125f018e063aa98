"""A chat as the tokens of one model. Only the template's own text can become a marker."""

from array import array
from functools import cached_property
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

from llama_cpp import Llama

from llamarail._backends.llama.cache import shared_length
from llamarail._backends.llama.tokenizer import LlamaTokenizer
from llamarail._backends.llama.vision import TileOf, Vision
from llamarail._chat.calls.support import ToolSupport, tool_support
from llamarail._chat.flow import result_of
from llamarail._chat.jinja import CHATML, JinjaTemplate
from llamarail._chat.markers import MarkerEscaper
from llamarail._chat.messages import IMAGE
from llamarail._chat.template import NoVisionError, RenderedChat
from llamarail._tasks.request import LongPromptError, Request

NO_PROJECTOR = (
    "the model has no projector to see with: pass a vision model's as mmproj=, or as --mmproj"
)


class TokenizedChat(NamedTuple):
    tokens: list[int]
    # How many of them other requests are likely to share.
    prefix_length: int
    # What each negative token stands for.
    tiles: dict[int, TileOf]

    @property
    def text_tokens(self) -> list[int]:
        return [token for token in self.tokens if token >= 0] if self.tiles else self.tokens


class Prompter:
    """A model's tokenizer and its chat template. The model must stay open."""

    def __init__(self, llm: Llama, source: str, tool_source: str) -> None:
        self.tokenizer = tokenizer = LlamaTokenizer(llm, chat_template=source + tool_source)
        bos, eos = (tokenizer.spelling(t).decode() for t in (llm.token_bos(), llm.token_eos()))
        self._template = JinjaTemplate(source, bos=bos, eos=eos)
        self._tool_template = (
            JinjaTemplate(tool_source, bos=bos, eos=eos) if tool_source else self._template
        )
        self._escaper = MarkerEscaper(
            [*tokenizer.controls, *self._template.family.thinking_markers]
        )

    @cached_property
    def tool_support(self) -> ToolSupport | None:
        template, tokenizer = self._tool_template, self.tokenizer
        ends = [
            tokenizer.spelling(token).decode(errors="replace") for token in tokenizer.end_tokens
        ]
        return tool_support(template.with_tools, template.family, tokenizer.controls, ends)

    def chat_for(self, request: Request) -> RenderedChat:
        template = self._tool_template if request.offer.definitions else self._template
        return result_of(request.rendered(template, self._escaper))

    def tokenize(
        self, chat: RenderedChat, user_text: str, vision: Vision | None, context_size: int
    ) -> TokenizedChat:
        """Other requests are likely to share all that comes before the last `user_text`."""
        if chat.images and not vision:
            raise NoVisionError(f"the chat has an image, and {NO_PROJECTOR}")
        pictures, tiles = list[list[int]](), dict[int, TileOf]()
        for image in chat.images:
            assert vision
            tokens, own = vision.tokenize(image)
            pictures.append(tokens)
            tiles |= own
            room_after([*chain(*pictures)], context_size)
        tokens, text = self._tokens_of(chat.pieces, pictures), chat.text
        start = self._tokens_of([text[: max(text.rfind(user_text.strip()), 0)]], pictures)
        # The last token is left out, as it could merge with the text that follows.
        shared = shared_length(array("i", start[:-1]), array("i", tokens))
        return TokenizedChat(tokens, shared, tiles)

    def _tokens_of(self, pieces: list[str], pictures: list[list[int]]) -> list[int]:
        tokenizer, images = self.tokenizer, iter(pictures)
        tokens: list[int] = []
        for number, piece in enumerate(pieces):
            first, *after_images = (text.encode() for text in piece.split(IMAGE))
            # SentencePiece puts a space in front of a text. A leading newline absorbs it.
            lead = b"\n" * bool(number)
            tokens += tokenizer.tokenize(lead + first, special=True)[
                len(tokenizer.tokenize(lead)) :
            ]
            for text in after_images:
                tokens += [*next(images), *tokenizer.tokenize(text, special=True)]
        if tokens and tokens[-1] < 0:  # The logits that follow a tile are not kept.
            tokens += tokenizer.tokenize(b"\n")
        if tokenizer.bos is not None and tokens[:1] != [tokenizer.bos]:
            tokens.insert(0, tokenizer.bos)
        return tokens


def room_after(prompt: list[int], context_size: int, needed: int = 1) -> int:
    if (room := context_size - len(prompt)) < needed:
        raise LongPromptError(
            f"the prompt has {len(prompt):,} tokens and the context holds "
            f"{context_size:,}: shorten it, or open the model with a larger n_ctx. "
            "describe=False leaves out the list of keys and labels"
        )
    return room


_prompters: WeakKeyDictionary[Llama, dict[str, Prompter]] = WeakKeyDictionary()


def prompter_for(llm: Llama, chat_template: str | None = None) -> Prompter:
    """The prompter for the model's own template, or for another in its place."""
    source = chat_template or llm.metadata.get("tokenizer.chat_template") or CHATML
    known = _prompters.setdefault(llm, {})
    if source not in known:
        # Some models, such as Hermes, have a second template for chats with tools.
        for_tools = (
            "" if chat_template else llm.metadata.get("tokenizer.chat_template.tool_use", "")
        )
        known[source] = Prompter(llm, source, for_tools)
    return known[source]
