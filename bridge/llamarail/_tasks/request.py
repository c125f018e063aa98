"""A `Task` is a constraint with its options, and gives a `Request` for each prompt."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from llamarail._chat.description import CHOICE, NO_FRAME, Frame, describe, frame_for
from llamarail._chat.examples import chat_example_turns, example_turns
from llamarail._chat.flow import Flow
from llamarail._chat.markers import MarkerEscaper
from llamarail._chat.messages import (
    IMAGE,
    Message,
    Prompt,
    add_instruction,
    first_turn,
    images_in,
    last_turn,
    last_user_text,
    quotable_text,
    read_messages,
    with_images,
)
from llamarail._chat.reply import ReplyFormat
from llamarail._chat.rewrites import tools_as_text
from llamarail._chat.template import NO_TOOLS, ChatTemplate, Offer, RenderedChat
from llamarail._compiled import Compiled, of_grammar, validating_in
from llamarail._constraint import as_compiled
from llamarail._decode.loops import LoopDetector
from llamarail._errors import BackendError
from llamarail._grammar.nodes import Expr
from llamarail._grounding.source import SourceError
from llamarail._tasks.settings import Settings

if TYPE_CHECKING:
    from llamarail._grounding.respelling import Respelling

NO_QUOTES_FROM_PICTURES = (
    "a quote is copied from text, and a picture has none: use plain types, such as str and date, "
    "or give the text that may be quoted as source="
)


class LongPromptError(BackendError):
    """The prompt leaves no room in the context."""


@dataclass(frozen=True)
class Request:
    """One generation. Each message's content is a string, and the description is already added."""

    messages: list[Message]
    # What the answer must match in the end. The model is held to `writable`.
    constraint: Compiled[Any]
    settings: Settings
    # The user's last message as the caller wrote it. Requests tend to share all that comes before.
    user_text: str
    frame: Frame = NO_FRAME
    # Set if the model may spell some value as the source does.
    respelling: "Respelling | None" = None
    # For calibration: the chat with nothing to judge. Empty if the labels are left as they are.
    content_free: list[Message] = field(default_factory=list)
    # Set for a turn of `chat`. The constraint is then its `whole`.
    reply: ReplyFormat | None = None

    @cached_property
    def writable(self) -> Compiled[Any]:
        """All that the model may write after the frame's prefill."""
        if self.respelling:
            return of_grammar(self.frame.around(self.respelling.grammar))
        if self.frame is NO_FRAME:
            return self.constraint
        grammar = self.constraint.bound_grammar
        return _framed.get(self.constraint) or _framed.setdefault(
            self.constraint, of_grammar(self.frame.around(grammar))
        )

    @property
    def task_grammar(self) -> Expr:
        """The same for every row of a task, whatever its source."""
        return self.constraint.unbound.grammar

    @property
    def has_json(self) -> bool:
        return bool(self.constraint.schema or (self.reply and self.reply.tools))

    @property
    def offer(self) -> Offer:
        return self.reply.offer if self.reply else NO_TOOLS

    def rendered(self, template: ChatTemplate, escaper: MarkerEscaper) -> Flow[RenderedChat]:
        """The prompt, up to the end of the frame's prefill."""
        chat = yield from template.render(
            self.messages,
            escaper,
            thinks=self.settings.thinks,
            thinking_end=self.settings.thinking_end,
            offer=self.offer,
            variables=self.settings.tuning.chat_template_kwargs,
        )
        return chat.with_prefill(self.frame.prefill)

    def may_write(self, marker: str) -> bool:
        """Whether the output may hold one of the template's markers as a token."""
        toolset = self.reply and self.reply.toolset
        named = (token.name for token in self.constraint.tokens)
        return bool(toolset and toolset.syntax.spells(marker)) or marker in named

    def under(self, narrower: Compiled[Any]) -> "Request":
        """The same prompt, for a part of the same constraint whose quotes have no source yet."""
        source = self.constraint.source
        bound = narrower.bind(source.text) if source else narrower
        # The examples have values too, which are no spellings of this row's.
        respelling = bound.respelling(source.text if source else self.user_text)
        return replace(self, constraint=bound, respelling=respelling, content_free=[])

    def followed_by(self, answer: str, remark: str) -> list[Message]:
        """The chat after the model's answer and a further turn of the user's."""
        said = {"role": "assistant", "content": self.frame.shown(answer)}
        return [*self.messages, said, {"role": "user", "content": remark}]

    def loop_detector(self) -> LoopDetector | None:
        """A caller who sets `max_tokens` has said how long to go on."""
        if self.settings.max_tokens is not None:
            return None
        prompt = "\n".join(message["content"] for message in self.messages)
        return LoopDetector(self.writable.text_matcher, prompt)


# Masks are cached for as long as their grammar lives, so these last as their constraints do.
_framed: WeakKeyDictionary[Compiled[Any], Compiled[Any]] = WeakKeyDictionary()


class Task:
    """`output` is a constraint or a type, or for a turn of `chat` the format of its reply."""

    def __init__(self, output: object, settings: Settings) -> None:
        self.settings = settings
        self._reply = reply = output if isinstance(output, ReplyFormat) else None
        unbound = (reply.whole if reply else as_compiled(output)).in_locale(settings.locale)
        self._constraint = unbound.with_source(settings.source)
        with validating_in(settings.context):
            self._examples = (
                chat_example_turns(settings.examples or (), reply, settings.locale)
                if reply
                else example_turns(settings.examples or (), unbound)
            )
        self._frame = frame_for(unbound) if settings.describe else NO_FRAME
        # Examples show a label's form better than a begun sentence does.
        if (reply and reply.tools) or (self._frame is CHOICE and self._examples):
            self._frame = NO_FRAME
        self._shown = {answer["content"] for *_, answer in self._examples} - {""}
        self._description = self._describe(self._frame)

    @property
    def quotes(self) -> bool:
        """Whether a request takes a source."""
        return self._constraint.needs_source

    def request(self, prompt: Prompt, source: str | None = None) -> Request:
        """Quotes come from the task's source, or else this one, or else the end of the chat."""
        messages = with_images(prompt, self.settings.images)
        constraint = self._constraint.with_source(source)
        if constraint.needs_source and images_in(last_turn(messages)):
            raise SourceError(NO_QUOTES_FROM_PICTURES)
        constraint = constraint.bind(quotable_text(messages))
        shown = "\n\n".join(it["content"] for it in messages).replace(IMAGE, " ")
        respelling = constraint.respelling(shown)
        frame, description = self._frame, self._description
        if messages[-1]["role"] == "assistant":  # The caller has begun the reply.
            frame, description = NO_FRAME, self._describe(NO_FRAME)
        for message in messages:
            if respelling and self.settings.describe and message["role"] == "user":
                message["content"] = respelling.as_shown(message["content"])
        user_text = last_user_text(messages)
        return Request(
            self._instructed(messages, frame, description),
            constraint,
            self.settings,
            user_text,
            frame,
            respelling,
            self._instructed(read_messages(""), frame, description) if self._is_calibrated else [],
            self._reply,
        )

    def _describe(self, frame: Frame) -> str:
        if not self.settings.describe:
            return ""
        if self._reply:
            return self._reply.describe(frame, self._shown)
        return describe(self._constraint, frame, self._shown)

    @cached_property
    def _is_calibrated(self) -> bool:
        """Calibration offsets the pull of a list of labels. Examples of them all leave no list."""
        if not (self.settings.describe and self._shown):
            return self.settings.describe
        from llamarail._decode.calibration import leading_labels  # It would load Numba at once.

        if self._constraint.options:
            return not self._shown.issuperset(self._constraint.options)
        labels = () if self._constraint.is_boolean else leading_labels(self._constraint)
        return not all(any(it.startswith(f'{label}"') for it in self._shown) for label in labels)

    def _instructed(self, messages: list[Message], frame: Frame, description: str) -> list[Message]:
        """A chat with the examples after its system text, the instruction and the description."""
        start, instruction = first_turn(messages), self.settings.instruction or ""
        examples: list[Message] = []
        for *chat, answer in ([dict(turn) for turn in each] for each in self._examples):
            add_instruction(chat, instruction)
            examples += [*chat, answer | {"content": frame.shown(answer["content"])}]
        add_instruction(examples[: first_turn(examples) + 1], description)
        add_instruction(messages, instruction)
        # Straight after the examples, the description need not be given again.
        if not examples or len(messages) - start != 1:
            add_instruction(messages, description)
        messages = [*messages[:start], *examples, *messages[start:]]
        if not (self._reply and self._reply.is_generic):
            return messages
        if description and messages[-1]["role"] == "tool":
            messages[-1]["content"] += self._reply.after_results
        return tools_as_text(messages)  # Earlier calls then show the form that is asked for.
