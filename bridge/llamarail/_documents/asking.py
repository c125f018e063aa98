"""Asks the model one question: for some parts of a type, in some passages of a document."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, Self

from llamarail._chat.examples import example_turns
from llamarail._chat.messages import (
    Message,
    Prompt,
    last_turn,
    last_user_text,
    read_messages,
    with_images,
)
from llamarail._compiled import Compiled, validating_in
from llamarail._documents.document import Pages, with_text, without_scans
from llamarail._documents.examples import Example, shown_for_fields, shown_for_list
from llamarail._documents.gathering import Found
from llamarail._documents.parts import FEW_ITEMS, Demand, Part, asking_for, divided
from llamarail._documents.passages import FOR_LISTS, WHOLE, Query, query_for
from llamarail._errors import OutputError, TruncatedError
from llamarail._grounding.dates import date_order_in, names_month_first
from llamarail._grounding.locales import likely_conventions
from llamarail._grounding.numbers import LANGUAGE_SAMPLE, decimal_mark_in
from llamarail._grounding.source import Source, SourceError
from llamarail._grounding.tracing import likely_places
from llamarail._quote import Span
from llamarail._schema.instances import leaves_of
from llamarail._schema.shapes import Schema
from llamarail._tasks.flows import TaskFlow, after_refusal, answer, completed
from llamarail._tasks.request import LongPromptError, Request, Task
from llamarail._tasks.results import Completion
from llamarail._tasks.settings import Settings

_BETWEEN = "\n\n"
# A passage that fails is split so many times before that is an error.
_SPLITS = 2


class Question(NamedTuple):
    parts: tuple[Part, ...]
    # In the order of the text, and apart from each other.
    passages: tuple[Span, ...]
    demand: Demand = "any"


class Answer(NamedTuple):
    question: Question
    found: Found


class Questionnaire:
    """The prompts and constraints of one call's questions, which all its documents share."""

    def __init__(self, constraint: Compiled[Any], settings: Settings) -> None:
        if settings.source is not None or constraint.source:
            raise TypeError("extract takes no source, as quotes come from the document")
        self.constraint = constraint = constraint.in_locale(settings.locale)
        self.root = divided(constraint)
        pairs = list(map(with_text, settings.examples or ()))
        self.settings = replace(settings, examples=pairs)
        with validating_in(settings.context):
            turns = example_turns(pairs, constraint)
        is_json = bool(self.root.shapes)
        self._examples = [
            Example(chat, json.loads(said["content"]) if is_json else value, constraint.locale)
            for (*chat, said), (_, value) in zip(turns, pairs, strict=True)
        ]
        self.asked = lru_cache(maxsize=256)(partial(asking_for, whole=constraint))
        self.task = lru_cache(maxsize=256)(self._task)
        self.query = lru_cache(maxsize=None)(self._query)

    @property
    def longest_whole(self) -> int:
        """The length up to which a text is one request. A long example is never shown whole."""
        if any(it.is_long for it in self._examples):
            return 0
        return FOR_LISTS if any(it.collection for it in self.root.leaves()) else WHOLE

    def answer_whole(self, prompt: Prompt, source: str | None) -> TaskFlow[Completion[Any]]:
        return answer(self._whole_task, prompt, source if self._whole_task.quotes else None)

    @cached_property
    def _whole_task(self) -> Task:
        return Task(self.constraint, self.settings)

    def _task(self, parts: tuple[Part, ...], demand: Demand) -> Task:
        asked = self.asked(parts, demand)
        if parts[0].collection:
            examples = shown_for_list(parts[0], self._examples, asked)
        else:
            examples = shown_for_fields({it: self.query(it) for it in parts}, self._examples, asked)
        return Task(asked, replace(self.settings, examples=examples))

    def _query(self, part: Part) -> Query:
        about = part, self.constraint, self.settings.instruction
        plain = query_for(*about, ())
        best = (it.best_passage(part, plain) for it in self._examples)
        return query_for(*about, [text for text, holds_value in best if holds_value])


@dataclass(frozen=True)
class DocumentChat:
    """A document, and the chat that it stands in."""

    document: Pages
    messages: list[Message]
    # What the user's last message has before the document, and after it.
    wording: tuple[str, str]

    @classmethod
    def of(cls, prompt: Prompt, document: Pages | str | None) -> Self:
        """The document is the user's last message, unless another is given."""
        messages = read_messages(prompt)
        said = last_user_text(messages)
        if not isinstance(document, Pages):
            document = Pages(said if document is None else document)
        return cls(document, messages, _wording_round(document.text, said))

    def text_of(self, spans: Sequence[Span]) -> str:
        return _BETWEEN.join(self.document.text[start:end] for start, end in spans)

    def showing(self, spans: Sequence[Span]) -> list[Message]:
        """The chat with some passages in place of the document."""
        document, text, (before, after) = self.document, self.text_of(spans), self.wording
        pictures = [document.picture(page) for it in spans for page in document.scans_in(it)]
        turn, *later = last_turn(self.messages)
        content = before + (without_scans(text) if pictures else text) + after
        earlier = self.messages[: -len(later) - 1]
        return with_images([*earlier, turn | {"content": content}, *later], pictures)


def _wording_round(document: str, said: str) -> tuple[str, str]:
    """What a message has beside a document, whose paragraphs may be cells that stand apart."""
    if document and document in said:
        return said.partition(document)[::2]
    before, at = "", 0
    for paragraph in map(str.strip, document.split(_BETWEEN)):
        if (start := said.find(paragraph, at)) >= 0:
            before, at = before + said[at:start].lstrip(), start + len(paragraph)
    return (before, said[at:]) if at else (said + _BETWEEN, "")


class Asker:
    """Asks about one document, and never the same thing twice."""

    def __init__(self, questionnaire: Questionnaire, chat: DocumentChat) -> None:
        self._questionnaire, self._chat = questionnaire, chat
        self._text = chat.document.text
        self._answers: dict[Question, list[Answer]] = {}
        # Every reply, without its value.
        self.replies: list[Completion[None]] = []

    def can_fill(self, part: Part, passage: Span) -> bool:
        """A passage with no date in it need not be read for a quoted date."""
        try:
            self._questionnaire.asked((part,), "something").bind(self._text[slice(*passage)])
        except SourceError:
            return False
        return True

    def answers(self, question: Question, splits: int = _SPLITS) -> TaskFlow[list[Answer]]:
        """One, or if it fails those of smaller questions."""
        if question in self._answers:  # Those of its smaller questions may have been asked again.
            kept = self._answers[question]
            return [self._answers[it.question][0] for it in kept]
        try:
            found = [(yield from self._answer(question, self._request(question)))]
        except (LongPromptError, TruncatedError, OutputError) as error:
            if not splits or not (smaller := self._split(question)):
                error.args = (f"{self._place(question)} cannot be read: {error}",)
                raise
            found = []
            left = splits if len(question.passages) > 1 else splits - 1
            for each in smaller:
                found += yield from self.answers(each, left)
        else:
            if self._may_have_more(*found[0]):
                found = yield from self.answers(question._replace(demand="any"), splits)
        self._answers[question] = found
        return found

    def ask_again(self, question: Question, refusal: OutputError) -> TaskFlow[None]:
        refused = self._answers[question][0].found.text
        request = after_refusal(self._request(question), refused, refusal)
        self._answers[question] = [(yield from self._answer(question, request))]

    def _request(self, question: Question) -> Request:
        task = self._questionnaire.task(question.parts, question.demand)
        text = self._chat.text_of(question.passages)
        request = task.request(self._chat.showing(question.passages), text if task.quotes else None)
        if not request.respelling or self._questionnaire.constraint.locale:
            return request
        tuning = replace(request.settings.tuning, conventions=self._conventions)
        return replace(request, settings=replace(request.settings, tuning=tuning))

    def _answer(self, question: Question, request: Request) -> TaskFlow[Answer]:
        done, _ = yield from completed(request)
        self.replies.append(replace(done, value=None, spans={}, _source=None))
        spans = {at: _in_document(span, question, done.text) for at, span in done.spans.items()}
        confidence = dict(done.confidence or {})
        if len(confidence) > 1 or done.text[:1] in "[{":
            confidence.pop("", None)
        return Answer(question, Found(done.text, spans, confidence, {"": question}))

    def _may_have_more(self, question: Question, found: Found) -> bool:
        """Whether a list reached its bound, other than by repeats that the passage lacks."""
        part = question.parts[0]
        if question.demand != "few" or not part.collection:
            return False
        items = found.at(part.keys).data
        is_scan = self._chat.document.scans_in(question.passages[0])
        if len(items) < FEW_ITEMS or isinstance(items, dict) or is_scan:
            return len(items) >= FEW_ITEMS
        passage = Source(self._text[slice(*question.passages[0])])
        leaves = leaves_of(json.dumps(items[-1:]), Schema(lambda: part.filled))
        mentions = min((len(likely_places(it, passage)) for it in leaves), default=FEW_ITEMS)
        repeats: int = items.count(items[-1])
        return repeats == 1 or repeats <= mentions

    def _split(self, question: Question) -> list[Question]:
        """Those in which the constraint can be met."""
        pieces = question.passages
        if len(pieces) == 1:
            ((start, end),) = pieces
            size = max((end - start) * 2 // 3, 8)
            pieces = tuple(self._chat.document.passages(size, (start, end)))
        if question.demand != "something":
            demand: Demand = "few" if question.parts[0].collection else "any"
            return [Question(question.parts, (it,), demand) for it in pieces]
        fillable = (it for it in pieces if all(self.can_fill(part, it) for part in question.parts))
        return [question._replace(passages=(it,)) for it in fillable]

    def _place(self, question: Question) -> str:
        document = self._chat.document
        start, end = question.passages[0][0], question.passages[-1][1]
        page = f", on page {document.page_of(start)}," if document.breaks else ""
        return f"the passage at characters {start:,} to {end:,} of {document.name}{page}"

    @cached_property
    def _conventions(self) -> list[str]:
        """A date on one page shows how to read 04/05/2022 on another."""
        order, mark = date_order_in(self._text), decimal_mark_in(self._text)
        likely_mark, *likely_order = likely_conventions(self._text[:LANGUAGE_SAMPLE])
        orders = [order, *likely_order, "Mdy" if names_month_first(self._text) else None]
        return [mark or likely_mark, *islice(filter(None, orders), 1)]


def _in_document(span: Span, question: Question, written: str) -> Span:
    offset = 0
    for start, end in question.passages:
        if offset <= span[0] and span[1] <= offset + end - start:
            return start + span[0] - offset, start + span[1] - offset
        offset += end - start + len(_BETWEEN)
    raise OutputError("a quote runs from one passage into another", written)
