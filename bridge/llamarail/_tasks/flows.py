"""A task is a flow: a generator that yields requests, and is sent the transcript of each.

Asking again after a refusal, and asking what an ambiguous date means, are thus written once. A
`Runtime` only runs requests: alone, together or async.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llamarail._chat.messages import Prompt
from llamarail._chat.reply import ParsedReply
from llamarail._compiled import validating_in
from llamarail._decode.loops import loop_message
from llamarail._errors import BackendError, OutputError, TruncatedError, warn_closed
from llamarail._frontends.text import from_choice
from llamarail._frontends.tool_call import written_arguments
from llamarail._grounding.readings import SUREST_GUESS, Part
from llamarail._grounding.tracing import with_spans
from llamarail._quote import Span
from llamarail._tasks.request import LongPromptError, Request, Task
from llamarail._tasks.results import Completion, Partial
from llamarail._tasks.settings import Settings
from llamarail._tasks.transcript import Ending, Events, Transcript

T = TypeVar("T")


class ContextFullError(TruncatedError):
    """The prompt left too little room for the answer."""


@dataclass(frozen=True)
class Together:
    """Asks for the results of flows that may run at once. The first error ends them all."""

    flows: Sequence["TaskFlow[Any]"]
    # Passes on one item for each flow that has ended, and may show progress.
    watch: Callable[[Iterable[Any]], Iterable[Any]] = iter

    def results(self, run_together: "RunTogether") -> list[Any]:
        results = []
        with closing(run_together(self.flows)) as outcomes:
            for outcome in self.watch(outcomes):
                if isinstance(outcome, Exception):
                    raise outcome
                results.append(outcome)
        return results


# It is thrown the error of a request that fails.
TaskFlow = Generator[Request | Together, Any, T]
# Gives the result or the error of each flow, in order.
RunTogether = Callable[[Iterable[TaskFlow[Any]]], Generator[Any, None, None]]
# Passes on the items of an activity, of which it is told the number, and may show progress.
Watch = Callable[[Iterable[Any], str, int], Iterable[Any]]
# Gives the flow for a prompt and for the source of its quotes, if that is not the prompt.
Answerer = Callable[[Prompt, str | None], TaskFlow[Completion[Any]]]


class Run(Generic[T]):
    """A flow in progress. It waits for its `request`, and is over when there is none."""

    def __init__(self, flow: TaskFlow[T]) -> None:
        self._flow = flow
        self.resume(None)

    def resume(self, reply: object) -> None:
        self.request: Request | Together | None = None
        self.outcome: T | Exception
        try:
            if isinstance(reply, Exception):
                self.request = self._flow.throw(reply)
            else:
                self.request = self._flow.send(reply)
        except StopIteration as stop:
            self.outcome = stop.value
        except Exception as error:
            self.outcome = error

    def finish(self, write: Callable[[Request], Events], run_together: RunTogether) -> Self:
        """Run the requests one after another."""
        while request := self.request:
            reply: object
            try:
                if isinstance(request, Together):
                    reply = request.results(run_together)
                else:
                    with closing(write(request)) as events:
                        reply = Transcript(request).read(events)
            except Exception as error:
                reply = error
            self.resume(reply)
        return self

    def result(self) -> T:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def unwatched(items: Iterable[T], activity: str, count: int) -> Iterable[T]:
    return items


def first_request(flow: TaskFlow[Any]) -> Request:
    request = next(flow)
    return first_request(request.flows[0]) if isinstance(request, Together) else request


def answer(task: Task, prompt: Prompt, source: str | None = None) -> TaskFlow[Completion[Any]]:
    done, _ = yield from completed(task.request(prompt, source))
    return done


def completed(request: Request) -> TaskFlow[tuple[Completion[Any], Transcript]]:
    """A refused answer is shown to the model with the reason, as often as `retries` allows."""
    for _ in range(request.settings.retries):
        try:
            transcript = yield request
            return (yield from _finished(transcript)), transcript
        except OutputError as error:
            request = after_refusal(request, error.text, error)
    transcript = yield request
    return (yield from _finished(transcript)), transcript


def after_refusal(request: Request, refused: str, error: OutputError) -> Request:
    remark = f"That was refused:\n{_reasons(error)}\nAnswer again, corrected."
    return replace(request, messages=request.followed_by(refused, remark))


def faults_of(error: OutputError) -> list[ErrorDetails]:
    """What Pydantic says of each place, if the refusal is its own."""
    cause = error.__cause__
    while isinstance(cause, OutputError):
        cause = cause.__cause__
    return cause.errors() if isinstance(cause, ValidationError) else []


def last_partial(transcript: Transcript) -> TaskFlow[Partial[Any]]:
    """The end of a stream, whose text so far is in the transcript."""
    done = yield from _finished(transcript)
    return Partial(transcript.unshown(), done.text, done.reasoning, done)


def _finished(transcript: Transcript) -> TaskFlow[Completion[Any]]:
    request, ending = transcript.request, transcript.ending
    if ending is None:
        raise BackendError("the reply broke off before its end")
    if ending.reason == "length":
        value, spans = _cut_short(transcript, ending), dict[str, Span]()
    else:
        conventions = yield from _disambiguate(transcript)
        with validating_in(request.settings.context):
            value, spans = with_spans(request.constraint.parse_output, transcript.text, conventions)
    if ending.reason == "closed":
        warn_closed()
    return Completion(
        value,
        transcript.text,
        transcript.thoughts and transcript.thoughts.rstrip(),
        "closed" if ending.reason == "closed" else "stop",
        ending.prompt_tokens,
        ending.completion_tokens,
        transcript.confidence(_json_values(transcript, value)),
        spans,
        _source=source.text if (source := request.constraint.source) else None,
    )


def _disambiguate(transcript: Transcript) -> TaskFlow[set[str]]:
    """Settle which reading 04/05/2022 has, and give the conventions that then hold throughout."""
    parts = [part for part in transcript.parts if part.is_ambiguous]
    if not parts or not (respelling := transcript.request.respelling):
        return set()
    known = transcript.request.settings.tuning.conventions
    chances = dict.fromkeys(["", *(known or respelling.likely_conventions())], 1.0)
    for part in parts:
        if not any(it.convention in chances for it in part.meanings):
            chances |= yield from _convention_of(part, transcript)
        meant = next(it for it in part.meanings if it.convention in chances)
        part.meanings, part.chance = [meant], min(chances[meant.convention], SUREST_GUESS)
    return set(chances)


def _convention_of(part: Part, transcript: Transcript) -> TaskFlow[dict[str, float]]:
    """Ask the model, which gives the convention and its chance."""
    conventions = {it.words: it.convention for it in part.meanings}
    spelled = part.written.decode().strip('"')
    written = b"".join(it.written for it in transcript.parts).decode()
    chat = transcript.request.followed_by(written, f"What does {spelled} stand for in the text?")
    try:
        done = yield from answer(Task(from_choice(conventions), Settings()), chat)
    except LongPromptError:
        return {part.meanings[0].convention: 1 / len(conventions)}
    return {conventions[done.value]: done.confidence[""] if done.confidence else 1}


def _json_values(transcript: Transcript, value: Any) -> Iterator[tuple[str, int, bytes]]:
    """The JSON texts in an answer, each after its pointer and its offset."""
    request, text = transcript.request, transcript.text.encode()
    if isinstance(value, ParsedReply) and value.calls:
        offset = 0
        for number, call in enumerate(value.calls):
            # Arguments that stand in tags are not in the text as JSON.
            if (start := text.find(arguments := written_arguments(call).encode(), offset)) >= 0:
                yield f"/{number}/arguments", start, arguments
                offset = start + len(arguments)
        return
    answered = request.reply.output if request.reply else request.constraint
    if answered and answered.schema:
        content = value.content.encode() if request.reply else text
        yield "", len(text) - len(content), content


def _cut_short(transcript: Transcript, ending: Ending) -> Any:
    """Prose in a chat is of use even if the tokens ran out. Anything else is an error."""
    request, text, count = transcript.request, transcript.text, ending.completion_tokens
    if ending.cycle is None and request.reply and (prose := request.reply.cut_short(text)):
        return prose
    limit = request.settings.max_tokens
    is_limited = limit is not None and count >= limit
    if is_limited:
        cause, remedy = f"max_tokens={limit} ran out", "raise it"
    else:
        cause, remedy = f"the output was cut off after {count} tokens", "enlarge the context"
    if ending.cycle is not None:
        message = loop_message(ending.cycle)
    elif transcript.thoughts and not text:
        message = f"{cause} while the model was thinking: {remedy}, or set a thinking_budget"
    else:
        message = f"{cause} before the text was complete: {remedy}, or bound the strings and lists"
    raise (TruncatedError if is_limited or ending.cycle else ContextFullError)(message, text)


def _reasons(error: OutputError) -> str:
    """A validator's own words. Pydantic's full message repeats the input and adds links."""
    faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in faults_of(error))
    return "\n".join(fault.removeprefix(": ") for fault in faults) or str(error)
