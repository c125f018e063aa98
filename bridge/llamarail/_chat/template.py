"""`ChatTemplate`: gets every part of a chat into the prompt, and the prompt up to the answer.

Many templates silently leave something out. So the chat is first rendered with a label for each
part: a system text and a question become `part0label` and `part1label`. If the prompt then lacks
`part0label`, the next rewrite of the chat is tried. Unlike a list of what each template can do,
this also holds for templates and chats that nobody has tried.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, ClassVar, NamedTuple, Self

from llamarail._chat.family import Family
from llamarail._chat.flow import Flow
from llamarail._chat.markers import CUT, MarkerEscaper
from llamarail._chat.messages import (
    IMAGE,
    REASONING_KEYS,
    Message,
    calls_in,
    images_in,
    with_function,
)
from llamarail._chat.rewrites import REWRITES, Rewrite, forms
from llamarail._decode.thinking import ThinkingMarkers
from llamarail._errors import BackendError
from llamarail._images import Image

_MAX_REMEMBERED_SHAPES = 256
# The rewrites have thousands of subsets. The search ends once it has rendered so many parts.
_MAX_SEARCHED_PARTS = 500_000
_NUMBERED_IMAGE = re.compile(rf"{IMAGE}(\d{{4}})")
_LABEL = re.compile(r"part\d+label")
_KEY_IN_REPR = re.compile(rf"\{{'({_LABEL.pattern})'")


class TemplateError(BackendError):
    """The template refuses a chat, or would leave part of it out."""


class NoVisionError(TemplateError):
    """A chat has an image, and the model cannot see."""


class Offer(NamedTuple):
    """The tools of one turn, as far as the prompt goes."""

    # For the template to show, in OpenAI's shape.
    definitions: Sequence[dict[str, Any]] = ()
    # The end of an answer's header. The prompt stops before it, so the model can call instead.
    answer_opening: str = ""


NO_TOOLS = Offer()


class Inputs(NamedTuple):
    """What a template is given beside the messages."""

    # None leaves it to the template.
    thinks: bool | None
    tools: Sequence[Any] = ()
    variables: Mapping[str, Any] = {}


@dataclass(frozen=True)
class RenderedChat:
    """A prompt that ends where the model starts to write."""

    # The text, cut inside each marker that a message spells. Tokenize each piece alone.
    pieces: list[str]
    # Set if the model starts with its thoughts.
    thinking: ThinkingMarkers | None = None
    # One for each `IMAGE` in the text.
    images: Sequence[Image] = ()

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def text_with(self, tag: Callable[[int], str], joiner: str = "") -> str:
        """As one text, with each image's tag in its place, and `joiner` at each cut."""
        numbers = count()
        return re.sub(IMAGE, lambda _: tag(next(numbers)), joiner.join(self.pieces))

    def followed_by(self, text: str) -> Self:
        return replace(self, pieces=[*self.pieces[:-1], self.pieces[-1] + text])

    def with_prefill(self, text: str) -> Self:
        """The same chat with the start of its answer written, which comes after any thoughts."""
        if thinking := self.thinking:
            return replace(self, thinking=replace(thinking, closing=thinking.closing + text))
        return self.followed_by(text)


class _LabelledChat:
    """A chat of the same shape with none of the caller's text, so one verdict serves many chats."""

    def __init__(self, messages: list[Message]) -> None:
        self._places: dict[str, str] = {}
        self.messages = [self._message(it, f"messages[{i}]") for i, it in enumerate(messages)]
        self.size = len(self.messages) + len(self._places)

    def missing_from(self, prompt: str) -> list[str]:
        """The places of the parts that a rendering lacks.

        Arguments printed as a dict's repr count as lost, since the template expects JSON text.
        """
        shown = set(_LABEL.findall(prompt)) - set(_KEY_IN_REPR.findall(prompt))
        return [place for label, place in self._places.items() if label not in shown]

    def _message(self, message: Message, place: str) -> Message:
        labelled = {key: str(message[key]) for key in ("role", "tool_call_id") if key in message}
        parts: Message = {"content": message["content"].strip() and self._label(place)}
        if message["role"] == "tool":
            parts |= {key: "tool" for key in ("name", "tool_name") if key in message}
        elif message.get("name"):
            parts["name"] = self._label(f"the name of {place}")
        if calls := calls_in(message):
            parts["tool_calls"] = [
                self._call(call, f"{place}.tool_calls[{i}]") for i, call in enumerate(calls)
            ]
        # Earlier thoughts get no label: most families are trained without them, so they may go.
        return labelled | parts | {key: "thoughts" for key in REASONING_KEYS if message.get(key)}

    def _call(self, call: dict[str, Any], place: str) -> dict[str, Any]:
        name = self._label(place)
        place, arguments = f"the arguments of {place}", call["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = self._label(place)
        elif arguments:
            arguments = {self._label(place): self._label(place)}
        return with_function(call, name=name, arguments=arguments)

    def _label(self, place: str) -> str:
        label = f"part{len(self._places)}label"
        self._places[label] = place
        return label


class ChatTemplate(ABC):
    """A model's template, here or on a server. Threads may share one."""

    _rewrites: ClassVar[Sequence[Rewrite]] = REWRITES

    def __init__(self) -> None:
        self._family: Family | None = None
        self._rewrites_by_shape: dict[str, list[Rewrite]] = {}

    @abstractmethod
    def _apply(self, messages: list[Message], inputs: Inputs) -> Flow[str]:
        """The template's own text for a chat, or `TemplateError`."""

    @abstractmethod
    def _learn(self) -> Flow[Family]: ...

    def render(
        self,
        messages: list[Message],
        escaper: MarkerEscaper,
        *,
        thinks: bool,
        thinking_end: str | None = None,
        offer: Offer = NO_TOOLS,
        variables: Mapping[str, Any] | None = None,
    ) -> Flow[RenderedChat]:
        images, messages = images_in(messages), _with_numbered_images(messages)
        last, inputs = messages[-1], Inputs(thinks, *escaper([offer.definitions, variables or {}]))
        for rewrite in (yield from self._rewrites_for(_LabelledChat(messages), inputs)):
            messages = rewrite(messages)
        self._family = self._family or (yield from self._learn())
        family = self._family.without_answer_opening(offer.answer_opening)
        markers = family.markers_for(thinking_end)
        prompt = yield from self._apply(escaper(messages), inputs)
        if thinks:
            prompt = family.before_thoughts(prompt)
        elif not _continues(prompt, last):
            prompt = family.before_answer(prompt, markers)
        if not prompt:
            raise TemplateError("the chat template gave an empty prompt")
        order = list(map(int, _NUMBERED_IMAGE.findall(prompt)))
        if len(set(order)) < len(images):
            raise TemplateError("the chat template leaves out an image")
        pieces = _NUMBERED_IMAGE.sub(IMAGE, prompt).split(CUT)
        return RenderedChat(pieces, markers if thinks else None, [images[it] for it in order])

    def _rewrites_for(self, chat: _LabelledChat, inputs: Inputs) -> Flow[list[Rewrite]]:
        shape = json.dumps([inputs.thinks, bool(inputs.tools), inputs.variables, chat.messages])
        key = hashlib.sha256(shape.encode()).hexdigest()  # The variables may be whole documents.
        if (rewrites := self._rewrites_by_shape.get(key)) is None:
            rewrites = yield from self._search(chat, inputs._replace(tools=inputs.tools[:1]))
            if len(self._rewrites_by_shape) >= _MAX_REMEMBERED_SHAPES:
                self._rewrites_by_shape.clear()
            self._rewrites_by_shape[key] = rewrites
        return rewrites

    def _search(self, chat: _LabelledChat, inputs: Inputs) -> Flow[list[Rewrite]]:
        """The mildest rewrites after which the template shows every part."""
        refusals: list[TemplateError] = []
        prompts: list[str] = []
        tries = max(_MAX_SEARCHED_PARTS // chat.size, 1)
        for rewrites, form in islice(forms(chat.messages, self._rewrites), tries):
            try:
                prompts.append((yield from self._apply(form, inputs)))
            except TemplateError as refusal:
                refusals.append(refusal)
                continue
            if not chat.missing_from(prompts[-1]):
                return rewrites
        if not prompts:
            raise refusals[0]
        lost = min(map(chat.missing_from, prompts), key=len)[0]
        raise TemplateError(f"the chat template leaves out {lost}, in whatever form it is given")


def _with_numbered_images(messages: list[Message]) -> list[Message]:
    """To a template, and to the rewrites that move messages, a picture is then just text."""
    numbers, written = count(), []
    for message in map(dict, messages):
        content, images = message["content"], message.pop("images", ())
        content = IMAGE * (len(images) - content.count(IMAGE)) + content
        content = re.sub(IMAGE, lambda _: f"{IMAGE}{next(numbers):04}", content)
        written.append(message | {"content": content})
    return written


def _continues(prompt: str, last: Message) -> bool:
    """Whether a server took the assistant's last message as the start of the reply."""
    said = last["content"].strip()
    return (
        last["role"] == "assistant"
        and bool(said)
        and prompt.replace(CUT, "").rstrip().endswith(said)
    )
