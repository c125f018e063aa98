"""One choice of a reply, as events that either API's `Writer` takes."""

import asyncio
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic_core import from_json

from llamarail._chat.calls.toolset import WrittenCall
from llamarail._chat.markers import overlap_start
from llamarail._chat.reply import Progress
from llamarail._decode.confidence import Rival
from llamarail._errors import TruncatedError
from llamarail._frontends.tool_call import new_call_id, written_arguments
from llamarail._openai.request import Chat, Json
from llamarail._tasks.flows import TaskFlow, last_partial
from llamarail._tasks.request import Request
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.transcript import Ending, Piece, Restart, Transcript
from llamarail._tasks.turn import reply_of

Reason = Literal["stop", "tool_calls", "length"]

# As in OpenAI's replies, since JSON has no infinity.
_LOWEST_LOGPROB = -9999.0
_UNSETTLED = sys.maxsize


class Thoughts(NamedTuple):
    text: str


class Content(NamedTuple):
    text: str
    # None unless they were asked for. A token comes once all its text has.
    logprobs: list[Json] | None = None


class Call(NamedTuple):
    id: str
    name: str
    is_custom: bool


class Arguments(NamedTuple):
    """More of the latest call's: JSON, or else the text that a custom tool takes."""

    text: str


class Finish(NamedTuple):
    reason: Reason
    prompt_tokens: int
    completion_tokens: int
    # The part of `completion_tokens` that is thoughts.
    reasoning_tokens: int = 0


# They come in this order.
Event = Thoughts | Content | Call | Arguments | Finish


class Writer(ABC):
    """Builds one reply. A stream sends what `add` gives; otherwise `whole` is sent at the end."""

    @abstractmethod
    def add(self, index: int, event: Event) -> list[Json]:
        """Take an event of one choice, and give the messages that it adds to a stream."""

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def failure(self, error: Json) -> Json:
        """The message that ends a stream which has failed."""


def write(model: Runtime, request: Request, chat: Chat) -> Generator[Event, None, None]:
    choice = Choice(request, chat)
    written = model.write(request, is_streamed=choice.is_watched)
    with choice.noting_a_cut(), closing(written):
        for event in written:
            yield from choice.add(event)
            if choice.has_stopped:
                break
    yield from model.run(choice.finish())


async def awrite(model: Runtime, request: Request, chat: Chat) -> AsyncGenerator[Event, None]:
    choice = await asyncio.to_thread(Choice, request, chat)
    with choice.noting_a_cut():
        async with aclosing(model.awrite(request, is_streamed=choice.is_watched)) as written:
            async for event in written:
                for step in choice.add(event):
                    yield step
                if choice.has_stopped:
                    break
    for step in await model.arun(choice.finish()):
        yield step


class Choice:
    """Turns what a back end writes into what each step adds to the reply."""

    def __init__(self, request: Request, chat: Chat) -> None:
        assert request.reply is not None
        # A stop string has to be seen as it is written.
        self.is_watched = chat.is_streamed or bool(chat.stops)
        self._is_streamed = chat.is_streamed
        self._request, self._reply = request, request.reply
        self._transcript = Transcript(request)
        self._stops = _Stops(chat.stops)
        self._logprobs = _Logprobs(self._transcript) if chat.tuning.logprobs else None
        self._was_cut = False
        self._prompt_tokens = self._tokens = self._reasoning_tokens = 0
        # How much has been given of the thoughts, the content, and each call's arguments.
        self._thoughts = self._content = 0
        self._arguments: list[int] = []

    @property
    def has_stopped(self) -> bool:
        return self._stops.has_stopped

    @contextmanager
    def noting_a_cut(self) -> Iterator[None]:
        """To OpenAI's clients, running out of tokens is a reason to finish, and not an error."""
        try:
            yield
        except TruncatedError:
            self._was_cut = True

    def add(self, event: Piece | Ending | Restart) -> list[Event]:
        if isinstance(event, Restart):
            self._tokens = self._reasoning_tokens = 0
        else:
            self._prompt_tokens = event.prompt_tokens or self._prompt_tokens
        if isinstance(event, Piece):
            self._tokens += 1
            self._reasoning_tokens += event.is_thought
        if not self.is_watched:
            self._transcript.add(event)
        elif partial := self._transcript.step(event):
            return self._up_to(self._progress(partial.text))
        return []

    def finish(self) -> TaskFlow[list[Event]]:
        """The rest of the events, once the back end has ended or a stop string has come."""
        progress, reason = yield from self._outcome()
        events = [*self._up_to(progress), *self._end_of_content()]
        ending = self._transcript.ending
        tokens = ending.completion_tokens if ending else self._tokens
        prompt_tokens = self._prompt_tokens or (yield from self._count_prompt())
        reason = "stop" if self.has_stopped else reason
        return [*events, Finish(reason, prompt_tokens, tokens, min(self._reasoning_tokens, tokens))]

    def _outcome(self) -> TaskFlow[tuple[Progress, Reason]]:
        if not (self.has_stopped or self._was_cut):
            with self.noting_a_cut():
                done = (yield from last_partial(self._transcript)).completion
                assert done is not None
                reply = reply_of(done)
                calls = [WrittenCall(call.name, written_arguments(call)) for call in reply.calls]
                reason: Reason = "length" if reply.finish_reason == "length" else "stop"
                return Progress(reply.content or "", calls), "tool_calls" if calls else reason
        return self._progress(self._transcript.text), "length"

    def _progress(self, text: str) -> Progress:
        """Half a call is of no use, so only a stream gets calls before they are validated."""
        content, calls = self._reply.progress(text)
        return Progress(content, calls if self._is_streamed else [])

    def _count_prompt(self) -> TaskFlow[int]:
        """Ollama tells it only at the end, so ask for one token. The prompt is cached by now."""
        settings = replace(self._request.settings, max_tokens=1, on_limit="raise")
        ending = (yield replace(self._request, settings=settings)).ending
        return ending.prompt_tokens if ending else 0

    def _up_to(self, progress: Progress) -> list[Event]:
        events: list[Event] = []
        if thoughts := (self._transcript.thoughts or "").rstrip()[self._thoughts :]:
            self._thoughts += len(thoughts)
            events.append(Thoughts(thoughts))
        if content := progress.content[self._content :]:
            self._content += len(content)
            events += self._content_of(self._stops.add(content), is_last=False)
        if progress.calls and not self.has_stopped:
            events += [*self._end_of_content(), *self._calls_up_to(progress.calls)]
        return events

    def _calls_up_to(self, calls: list[WrittenCall]) -> Iterator[Event]:
        for index, (name, arguments) in enumerate(calls):
            is_custom = self._reply.tools[name].is_custom
            if index == len(self._arguments):
                self._arguments.append(0)
                yield Call(new_call_id(), name, is_custom)
            text = _input_so_far(arguments) if is_custom else arguments
            if more := text[self._arguments[index] :]:
                self._arguments[index] = len(text)
                yield Arguments(more)

    def _end_of_content(self) -> list[Event]:
        return self._content_of(self._stops.flush(), is_last=True)

    def _content_of(self, text: str, *, is_last: bool) -> list[Event]:
        logprobs = self._logprobs.after(text, is_last=is_last) if self._logprobs else None
        return [Content(text, logprobs)] if text or logprobs else []


def _input_so_far(arguments: str) -> str:
    try:
        return str(from_json(arguments, allow_partial="trailing-strings").get("input", ""))
    except ValueError:  # Nothing has been written yet.
        return ""


class _Stops:
    """Cuts content at the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._stops = stops
        self._held = ""

    def add(self, content: str) -> str:
        if self.has_stopped:
            return ""
        text = self._held + content
        found = [text.index(stop) for stop in self._stops if stop in text]
        end = min(found or [len(text), *(overlap_start(text, stop) for stop in self._stops)])
        self.has_stopped, self._held = bool(found), "" if found else text[end:]
        return text[:end]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class _Logprobs:
    """Lists tokens that join up to exactly the content.

    The model's tokens need not: a frame's closing or a stop string may start inside one, which is
    then cut, and a value may have been respelled, whose tokens then count as one.
    """

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._top = transcript.request.settings.tuning.top_logprobs
        self._content = bytearray()
        # How much of the content, and how many tokens, have been listed.
        self._listed_bytes = self._listed_tokens = 0
        # The product over the tokens so far of a value that was respelled.
        self._carried = 1.0
        # A part of the transcript, and where it starts as written and in the content.
        self._part = self._written = self._own = 0

    def after(self, text: str, *, is_last: bool) -> list[Json]:
        """Add to the content, and list the tokens that it now holds whole."""
        opening = self._transcript.request.offer.answer_opening
        if text and not self._content and self._transcript.text.startswith(opening):
            self._own -= len(opening.encode())
        self._content += text.encode()
        entries = []
        for token in self._transcript.tokens[self._listed_tokens :]:
            end = self._offset_of(token.end)
            if end is not None and end > len(self._content) and not is_last:
                break
            self._listed_tokens += 1
            if end is None:
                self._carried *= token.probability
            elif piece := bytes(self._content[self._listed_bytes : max(end, 0)]):
                rivals = token.rivals if self._carried == 1 else ()
                own = Rival(piece, self._carried * token.probability)
                ranked = sorted([own, *rivals], key=lambda it: -it.probability)[: self._top]
                entries.append(_entry(own) | {"top_logprobs": list(map(_entry, ranked))})
                self._listed_bytes, self._carried = self._listed_bytes + len(piece), 1.0
        return entries

    def _offset_of(self, written: int) -> int | None:
        """Where a written byte is in the content, or None inside a value that was respelled."""
        parts = self._transcript.parts
        while written > self._written:
            if self._part == len(parts) or (part := parts[self._part]).is_ambiguous:
                return _UNSETTLED
            if written < self._written + len(part.written):
                return self._own + written - self._written if part.own == part.written else None
            self._part += 1
            self._written += len(part.written)
            self._own += len(part.own)
        return self._own


def _entry(token: Rival) -> Json:
    logprob = math.log(token.probability) if token.probability > 0 else _LOWEST_LOGPROB
    text = token.piece.decode(errors="replace")
    return {"token": text, "logprob": logprob, "bytes": list(token.piece)}
