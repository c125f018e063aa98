"""`extract`: gathers each list from all passages, and reads each field from its best ones."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

from llamarail._chat.messages import Prompt
from llamarail._compiled import validating_in
from llamarail._documents.asking import Answer, Asker, DocumentChat, Question, Questionnaire
from llamarail._documents.document import Pages
from llamarail._documents.gathering import Candidate, Found, agreed, candidates_in, gathered
from llamarail._documents.parts import Demand, Keys, Part, divided
from llamarail._documents.passages import FOR_FIELDS, FOR_LISTS, ranked
from llamarail._errors import ConstraintError, OutputError, TruncatedError
from llamarail._frontends.composition import has_repeat
from llamarail._grounding.source import Source, SourceError
from llamarail._grounding.tracing import at_spans
from llamarail._quote import Span
from llamarail._schema.instances import pointer_to
from llamarail._tasks.flows import Answerer, TaskFlow, Together, Watch, faults_of
from llamarail._tasks.request import LongPromptError
from llamarail._tasks.results import Completion

T = TypeVar("T")
# Gives the flow for a prompt and for the document in it, if that is not the user's whole message.
Extract = Callable[[Prompt, Pages | str | None], TaskFlow[Completion[Any]]]
# Gives the items of a list that are worth keeping, from all that the passages gave.
Sieve = Callable[[Part, list[Candidate], str], list[Candidate]]

# A field is asked of its two best passages, then of the next two, and then of all the rest.
_AT_ONCE, _ROUNDS = 2, 2
# The rest are read so many at once.
_WAVE = 8
_NULL = Found("null")


def extract(
    questionnaire: Questionnaire, watch: Watch, chat: DocumentChat
) -> TaskFlow[Completion[Any]]:
    extraction = Extraction(questionnaire, watch, chat)
    done = yield from whole_if_short(chat, questionnaire.longest_whole, questionnaire.answer_whole)
    return done or (yield from extraction.completion())


def whole_if_short(
    chat: DocumentChat, longest: int, answer: Answerer
) -> TaskFlow[Completion[Any] | None]:
    """The answer of one request. None if the document is long, or if that overflows or loops."""
    text, scans = chat.document.text, chat.document.scans
    if len(text) <= longest and len(scans) < 2:
        with suppress(LongPromptError, TruncatedError):
            if scans:
                return (yield from answer(chat.showing([(0, len(text))]), None))
            return (yield from answer(chat.messages, text))
    return None


class Extraction:
    """One document. It keeps the model's answers, so a second `completion` costs little."""

    def __init__(self, questionnaire: Questionnaire, watch: Watch, chat: DocumentChat) -> None:
        self.text = chat.document.text
        if not self.text or self.text.isspace():
            raise ValueError(f"{chat.document.name} is empty")
        if chat.document.scans and questionnaire.constraint.needs_source:
            raise SourceError(
                f"{chat.document.why_unread}, so it has no quotes: use plain types, or OCR"
            )
        # For each list, all the items that the passages gave.
        self.candidates: dict[Part, list[Candidate]] = {}
        self._document = chat.document
        self._constraint, self._settings = questionnaire.constraint, questionnaire.settings
        self._questionnaire, self._watch = questionnaire, watch
        self._asker = Asker(questionnaire, chat)
        self._source = Source(self.text, self._constraint.locale)
        self._orders: dict[Part, list[Span]] = {}
        schema = self._constraint.schema
        self._is_compact = schema is not None and schema.whitespace == "compact"

    def completion(self, sieve: Sieve = agreed) -> TaskFlow[Completion[Any]]:
        """If a validator refuses the whole, the passages that it blames are asked again."""
        root = self._questionnaire.root
        hides_a_list = any(part.hides_a_list for part in root.leaves())
        if has_repeat(self._constraint) or hides_a_list or root.hides_a_map:
            raise ConstraintError(
                "a long text's items are gathered into a list[...] or a dict[...] that is the "
                "whole value or a field, and not a repeat, a part of a tuple, or extra keys "
                "that additionalProperties or patternProperties ask for beside properties"
            )
        retries = self._settings.retries
        while True:
            whole = yield from self._whole(sieve)
            try:
                return self.completion_of(whole)
            except OutputError as error:
                if not retries or not (blamed := _blamed(whole, error)):
                    raise
                retries -= 1
                yield Together([self._asker.ask_again(it, error) for it in blamed])

    def completion_of(self, whole: Found) -> Completion[Any]:
        """Raises `OutputError` if the constraint refuses it."""
        source = Source(self.text, self._constraint.locale)
        source.look_up({self.text[start:end] for start, end in whole.spans.values()})
        with validating_in(self._settings.context):
            value = at_spans(self._constraint.convert, whole.text, source, whole.spans)
        if mismatch := self._constraint.with_any_source.mismatch(whole.text):
            raise OutputError(
                f"the passages' answers together do not match: {mismatch}", whole.text
            )
        replies = self._asker.replies
        thoughts = [it.reasoning for it in replies if it.reasoning is not None]
        is_judged = all(it.confidence is not None for it in replies)
        return Completion(
            value,
            whole.text,
            "\n\n".join(thoughts) if thoughts else None,
            "closed" if any(it.finish_reason == "closed" for it in replies) else "stop",
            sum(it.prompt_tokens for it in replies),
            sum(it.completion_tokens for it in replies),
            whole.confidence | {"": whole.chance} if is_judged else None,
            whole.spans,
            _source=self.text,
        )

    def _whole(self, sieve: Sieve) -> TaskFlow[Found]:
        root, values = yield from self._decided()
        parts = [part for part in root.leaves() if part not in values]
        values |= yield from self._fields([it for it in parts if not it.collection])
        for part in filter(lambda it: it.collection, parts):
            values[part] = yield from self._list(part, sieve)
        return (yield from self._assembled(root, values)) or _NULL

    def _decided(self) -> TaskFlow[tuple[Part, dict[Part, Found]]]:
        """The type's parts, once each union's branch is known, and the values that told them."""
        branches: dict[Keys, int] = {}
        values: dict[Part, Found] = {}
        while True:
            root = divided(self._constraint, branches)
            unions = [it for it in root.leaves() if it.is_undecided and it not in values]
            if not unions:
                return root, values
            values |= yield from self._fields(unions)
            for part in unions:
                if (branch := part.branch_of(values[part].data)) is not None:
                    branches[part.keys] = branch

    def _fields(self, parts: list[Part]) -> TaskFlow[dict[Part, Found]]:
        """Each from its best passages first, reading on while it is null."""
        values = dict.fromkeys(parts, _NULL)
        wanted = [part for part in parts if part.filled]
        best = dict(zip(wanted, self._best_passages(wanted), strict=True))
        read: dict[Part, list[Span]] = defaultdict(list)
        for _ in range(_ROUNDS):
            spans = {part: list(islice(best[part], _AT_ONCE)) for part in wanted}
            wanted = yield from self._fill(values, wanted, _questions(spans, self.text))
            for part, each in spans.items():
                read[part] += each
        rest = self._document.passages(FOR_LISTS)
        while wanted and (wave := list(islice(rest, _WAVE))):
            asked = ((span, self._still_wanted(wanted, span, read)) for span in wave)
            questions = [Question(parts, (span,)) for span, parts in asked if parts]
            wanted = yield from self._fill(values, wanted, questions)
        return values

    def _fill(
        self, values: dict[Part, Found], wanted: list[Part], questions: list[Question]
    ) -> TaskFlow[list[Part]]:
        """Put each field's first answer in `values`, and give the fields that are still null."""
        for question, found in (yield from self._answers(questions, "reading")):
            for part in question.parts:
                if values[part].text == _NULL.text:
                    values[part] = found.at(part.keys)
        return [part for part in wanted if values[part].text == _NULL.text]

    def _still_wanted(
        self, parts: Iterable[Part], span: Span, read: dict[Part, list[Span]]
    ) -> tuple[Part, ...]:
        return tuple(
            part
            for part in parts
            if not any(start <= span[0] and span[1] <= end for start, end in read[part])
            and self._asker.can_fill(part, span)
        )

    def _list(self, part: Part, sieve: Sieve) -> TaskFlow[Found]:
        assert part.collection is not None
        spans = self._fillable(part, self._document.passages(FOR_LISTS))
        questions = [Question((part,), (it,), part.first_demand) for it in spans]
        answers = yield from self._answers(questions, f"reading {part.pointer}".strip())
        self.candidates[part] = items = list(self._candidates(part, answers))
        kept = sieve(part, items, self.text)
        found = gathered(kept, part, is_compact=self._is_compact)
        is_absent = not kept and (part.may_be_null or part.is_optional)
        if is_absent or len(found.data) >= part.collection.min:
            return found
        (best,) = self._best_passages([part])
        questions = [Question((part,), (it,), "something") for it in islice(best, 1)]
        more = self._candidates(part, (yield from self._answers(questions, "reading")))
        together = sorted([*kept, *more], key=lambda item: item.passage)
        return gathered(together, part, is_compact=self._is_compact)

    def _candidates(self, part: Part, answers: list[Answer]) -> Iterator[Candidate]:
        for question, found in answers:
            (span,) = question.passages
            passage = Source(self.text[slice(*span)], self._source.locale)
            yield from candidates_in(found.at(part.keys), part, span, passage)

    def _assembled(self, part: Part, values: dict[Part, Found]) -> TaskFlow[Found | None]:
        """None if it is left out. A value that is required, and was not found, is insisted on."""
        if part.collection and not part.collection.min:
            return values[part]
        is_empty = all(values[it].text in ("null", "[]", "{}") for it in part.leaves())
        if is_empty and part.may_be_null:
            return _NULL if part.members or part.collection else values[part]
        if is_empty and part.is_optional:
            return None
        if part.members:
            pieces = {}
            for member in part.members:
                if found := (yield from self._assembled(member, values)):
                    pieces[member.keys[-1]] = found
            return Found.joined(pieces, is_compact=self._is_compact)
        if values[part].text != _NULL.text:
            return values[part]
        (best,) = self._best_passages([part])
        questions = _questions({part: list(islice(best, _AT_ONCE))}, self.text, "something")
        if not (answers := (yield from self._answers(questions, "reading"))):
            raise SourceError(
                f"no span of {self._document.name} fits {part.pointer or 'the answer'}"
            )
        return answers[0].found.at(part.keys)

    def _answers(self, questions: list[Question], activity: str) -> TaskFlow[list[Answer]]:
        if not questions:
            return []
        flows = list(map(self._asker.answers, questions))
        answers = yield Together(flows, lambda ended: self._watch(ended, activity, len(flows)))
        return list(chain(*answers))

    def _best_passages(self, parts: Sequence[Part]) -> list[Iterator[Span]]:
        if new := [part for part in parts if part not in self._orders]:
            spans = list(self._document.passages(FOR_FIELDS))
            queries = list(map(self._questionnaire.query, new))
            self._orders |= zip(new, ranked(self._source, spans, queries), strict=True)
        return [self._fillable(part, self._orders[part]) for part in parts]

    def _fillable(self, part: Part, spans: Iterable[Span]) -> Iterator[Span]:
        return (it for it in spans if self._asker.can_fill(part, it))


def with_progress(items: Iterable[T], activity: str, count: int) -> Iterable[T]:
    """A bar on standard error, once the wait is long enough to wonder."""
    from tqdm import tqdm

    interval = 0.1 if sys.stderr and sys.stderr.isatty() else 10  # A log file needs few updates.
    return tqdm(items, activity, count, leave=False, unit="passage", delay=2, mininterval=interval)


def _questions(best: dict[Part, list[Span]], text: str, demand: Demand = "any") -> list[Question]:
    """Fields that have the same passages share a question. Passages that overlap become one."""
    groups: dict[tuple[Span, ...], list[Part]] = defaultdict(list)
    for part, spans in best.items():
        match sorted(spans):
            case [(start, end), (other, last)] if not text[end:other].strip():
                groups[((start, last),)].append(part)
            case [_, *_] as apart:
                groups[tuple(apart)].append(part)
    return [Question(tuple(parts), spans, demand) for spans, parts in groups.items()]


def _blamed(whole: Found, error: OutputError) -> list[Any]:
    """The questions whose answers stand at the faults, or inside or round them."""
    places = [pointer_to(fault["loc"]) + "/" for fault in faults_of(error)] or ["/"]
    return list(
        dict.fromkeys(
            question
            for pointer, question in whole.origins.items()
            if any(it.startswith(f"{pointer}/") or f"{pointer}/".startswith(it) for it in places)
        )
    )
