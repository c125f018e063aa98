"""A caller's arguments, checked and put in the one form that back ends read."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from pydantic import ValidationError

from llamarail._chat.description import CHOICE_PREFILL, describe
from llamarail._chat.examples import example_turns
from llamarail._chat.messages import (
    Message,
    Prompt,
    add_instruction,
    first_turn,
    last_user_text,
    read_messages,
)
from llamarail._chat.reply import ReplyFormat
from llamarail._chat.rewrites import tools_as_text
from llamarail._chat.template import NO_TOOLS, Offer
from llamarail._constraint import Constraint, validating_in
from llamarail._decode.loops import LoopDetector
from llamarail._decode.settings import Options, Settings
from llamarail._errors import BackendError, OutputError
from llamarail._frontends.outputs import as_constraint


class LongPromptError(BackendError):
    """The prompt leaves no room in the context."""


@dataclass(frozen=True)
class Request:
    """One generation. Each message's content is a string, and the description is already added."""

    messages: list[Message]
    constraint: Constraint[Any]
    settings: Settings
    # The user's last message as the caller wrote it. Requests tend to share all that comes before.
    user_text: str
    # For calibration: the examples and the description alone. Empty if nothing is described.
    content_free: list[Message] = field(default_factory=list)
    # Written for the model at the start of its reply, by the back ends that can.
    prefill: str = ""
    # Set for a turn of `chat`. The constraint is then its `whole`.
    reply: ReplyFormat | None = None

    @property
    def has_json(self) -> bool:
        return bool(self.constraint._definition.schema or (self.reply and self.reply.tools))

    @property
    def offer(self) -> Offer:
        return self.reply.offer if self.reply else NO_TOOLS

    def may_write(self, marker: str) -> bool:
        """Whether the output may hold one of the template's markers as a token."""
        toolset = self.reply and self.reply.toolset
        named = (token.name for token in self.constraint._tokens)
        return bool(toolset and toolset.syntax.spells(marker)) or marker in named

    def retry(self, error: object) -> Self | None:
        """The request that tells the model why its answer was refused, if another try is left."""
        if not isinstance(error, OutputError) or not self.settings.retries:
            return None
        turns = [
            {"role": "assistant", "content": error.text},
            {
                "role": "user",
                "content": f"That was refused:\n{_reasons(error)}\nAnswer again, corrected.",
            },
        ]
        settings = replace(self.settings, retries=self.settings.retries - 1)
        return replace(self, messages=[*self.messages, *turns], settings=settings)

    def loop_detector(self) -> LoopDetector | None:
        """A caller who sets `max_tokens` has said how long to go on."""
        if self.settings.max_tokens is not None:
            return None
        prompt = "\n".join(message["content"] for message in self.messages)
        return LoopDetector(self.constraint._text_matcher, prompt)


@dataclass(frozen=True)
class Task:
    """A constraint and its options, for any number of prompts."""

    constraint: Constraint[Any]
    settings: Settings
    description: str
    examples: list[Message]
    reply: ReplyFormat | None = None

    @classmethod
    def of(cls, output: object, options: Options, room: int) -> Self:
        """`room` is the most characters for the description."""
        settings, unbound = settings_of(options), as_constraint(output)
        constraint = unbound._with_source(settings.source)
        description = describe(constraint, room) if settings.describe else ""
        with validating_in(settings.context):
            examples = example_turns(settings.examples or (), unbound)
        return cls(constraint, settings, description, examples)

    def request(self, prompt: Prompt, source: str | None = None) -> Request:
        """Quotes come from the task's source, or else this one, or else the user's last message."""
        messages = read_messages(prompt)
        user_text = last_user_text(messages)
        # A prefill is out of place after thoughts, examples or the caller's own start of a reply.
        starts_afresh = not (self.settings.thinks or self.examples)
        starts_afresh &= messages[-1]["role"] != "assistant"
        is_choice = bool(self.constraint._definition.options and self.description)
        return Request(
            self._instructed(messages),
            self.constraint._bind(user_text if source is None else source),
            self.settings,
            user_text,
            content_free=self._instructed(read_messages("")) if self.description else [],
            prefill=CHOICE_PREFILL if is_choice and starts_afresh else "",
            reply=self.reply,
        )

    def _instructed(self, messages: list[Message]) -> list[Message]:
        """A chat with the examples after its system text, and with the description."""
        start = first_turn(messages)
        examples = [dict(turn) for turn in self.examples]
        add_instruction(examples[: first_turn(examples) + 1], self.description)
        # Straight after the examples, the description need not be given again.
        if not examples or len(messages) - start != 1:
            add_instruction(messages, self.description)
        messages = [*messages[:start], *examples, *messages[start:]]
        if not (self.reply and self.reply.is_generic):
            return messages
        if self.description and messages[-1]["role"] == "tool":
            messages[-1]["content"] += self.reply.after_results
        return tools_as_text(messages)  # Earlier calls then show the form that is asked for.


def settings_of(options: Options) -> Settings:
    known = [option.name for option in fields(Settings)]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    return Settings(**options)


def _reasons(error: OutputError) -> str:
    """A validator's own words. Pydantic's full message repeats the input and adds links."""
    cause = error.__cause__
    while isinstance(cause, OutputError):
        cause = cause.__cause__
    if not isinstance(cause, ValidationError):
        return str(error)
    faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in cause.errors())
    return "\n".join(fault.removeprefix(": ") for fault in faults)
