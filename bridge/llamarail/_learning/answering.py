"""Answers a prompt under a learned task: the model drafts, and the classifiers correct.

The draft gives the model's choice and its logits at each place. Where a classifier chooses
otherwise, its label is written in. If free text follows, or must now be written, the model is asked
again with the choices fixed, so that the rest agrees with them.
"""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from llamarail._chat.messages import Prompt, quotable_text, read_messages
from llamarail._compiled import Compiled, validating_in
from llamarail._decode.cursor import Cursor
from llamarail._documents.asking import DocumentChat
from llamarail._documents.document import Pages
from llamarail._documents.extracting import Extraction, Extractor
from llamarail._documents.found import Found
from llamarail._documents.passages import WHOLE
from llamarail._errors import ConstraintError, OutputError, TruncatedError
from llamarail._grounding.tracing import with_spans
from llamarail._learning.classifier import Priors, probabilities
from llamarail._learning.learned import Examples, ItemWeights, Learned, contents_of
from llamarail._learning.places import Decisions, Place, data_in, pinned
from llamarail._learning.rows import Labelled, example_of, words_of
from llamarail._learning.sieves import sifted
from llamarail._learning.words import Floats, Words
from llamarail._tasks.flows import TaskFlow, Watch, completed, unwatched
from llamarail._tasks.request import LongPromptError, Request, Task
from llamarail._tasks.results import Completion
from llamarail._tasks.settings import Settings


class Draft(NamedTuple):
    """The model's own answer, after these examples."""

    done: Completion[Any]
    shown: tuple[int, ...]
    # For each place.
    features: list[Floats | None]
    # Set if it was read in passages.
    extraction: Extraction | None = None


class Answerer:
    """Asks the model about prompts, with some of the labelled rows as its examples."""

    def __init__(
        self,
        constraint: Compiled[Any],
        settings: Settings,
        rows: Sequence[Labelled],
        words: Words,
        places: list[Place],
    ) -> None:
        self._constraint, self._rows, self._places = constraint, rows, places
        tuning = replace(settings.tuning, logprobs=True, features=bool(places))
        self._settings = replace(settings, tuning=tuning)
        self._names = [words.vectors_of([*chain(*place.names)]) for place in places]
        self._task = lru_cache(maxsize=4)(self._new_task)

    def draft(self, prompt: Prompt, source: str | None, shown: tuple[int, ...]) -> TaskFlow[Draft]:
        """If the context is too small for the examples, the first half of them go."""
        try:
            done, transcript = yield from completed(self._request(prompt, source, shown))
        except LongPromptError:
            if not shown:
                raise
            return (yield from self.draft(prompt, source, shown[(len(shown) + 1) // 2 :]))
        spans = self._spans(done.text)
        written = [it.pointer for it in self._places if it.pointer in spans]
        features = transcript.features_at(spans[pointer][0] for pointer in written)
        by_pointer = dict(zip(written, features, strict=True))
        return Draft(done, shown, [by_pointer.get(it.pointer) for it in self._places])

    def priors(self, draft: Draft, vector: Any) -> list[Priors]:
        """For each place. `vector` has the prompt's words."""
        data, found = data_in(draft.done.text, self._constraint), []
        for place, names in zip(self._places, self._names, strict=True):
            alike = (names @ vector.toarray()[0]).reshape(len(place.names), -1)
            own, choice = np.zeros_like(alike), place.choice_in(data)
            # A server may give no confidence, and an absent key has none.
            confidence = (draft.done.confidence or {}).get(place.pointer, 1)
            own[range(len(choice)), choice] = max(confidence, 1e-6)
            found.append(Priors(own, alike))
        return found

    def corrected(
        self, prompt: Prompt, source: str | None, draft: Draft, chances: list[Floats]
    ) -> TaskFlow[Completion[Any]]:
        """`chances` has each place's probabilities. If the constraint refuses, the draft stands."""
        done, data = draft.done, data_in(draft.done.text, self._constraint)
        decided = self._decisions(chances)
        if changed := [(place, it) for place, it in decided if place.choice_in(data) != it]:
            request = self._request(prompt, source, draft.shown)
            with suppress(ConstraintError, OutputError, TruncatedError):
                done = self._rewritten(done, data, changed, request) or (
                    yield from self._written_again(request, decided, data)
                )
        return replace(done, confidence=self._confidence(done, chances))

    def _decisions(self, chances: list[Floats]) -> Decisions:
        choices = [tuple(it.argmax(axis=-1).tolist()) for it in chances]
        return list(zip(self._places, choices, strict=True))

    def _request(self, prompt: Prompt, source: str | None, shown: tuple[int, ...]) -> Request:
        task = self._task(shown)
        return task.request(prompt, source if task.quotes else None)

    def _new_task(self, shown: tuple[int, ...]) -> Task:
        examples = [example_of(self._rows[index], self._constraint) for index in shown]
        return Task(self._constraint, replace(self._settings, examples=examples))

    def _spans(self, text: str) -> dict[str, tuple[int, int]]:
        """Where each value is, in bytes."""
        if self._constraint.schema is None:
            return {"": (0, len(text.encode()))}
        return Cursor(text.encode() + b" ").spans  # The space ends a last number.

    def _rewritten(
        self, done: Completion[Any], data: Any, changed: Decisions, request: Request
    ) -> Completion[Any] | None:
        """The draft with other labels in it, unless the model has to write something anew."""
        spans = self._spans(done.text)
        if not all(it.pointer in spans and it.is_settled_by(choice) for it, choice in changed):
            return None
        edited = [spans[place.pointer] for place, _ in changed]
        free = [spans[pointer] for pointer in self._free_pointers(done.text)]
        if any(span > min(edited) and span not in edited for span in free):
            return None
        text = self._with_labels(done.text, data, changed)
        if text is None or not request.constraint.matches(text):
            return None
        with validating_in(request.settings.context):
            value, quotes = with_spans(request.constraint.parse_output, text, ())
        # The same values were quoted before, and then their readings were known.
        kept = {pointer: done.spans.get(pointer, span) for pointer, span in quotes.items()}
        return replace(done, value=value, text=text, spans=kept)

    def _with_labels(self, written: str, data: Any, changed: Decisions) -> str | None:
        """None if one of the places is inside another."""
        spans, schema = self._spans(written), self._constraint.schema
        edits = {spans[place.pointer]: place.value_of(choice, data) for place, choice in changed}
        if any(later[0] < earlier[1] for earlier, later in pairwise(sorted(edits))):
            return None
        separators = (",", ":") if schema and schema.whitespace == "compact" else None
        text = bytearray(written.encode())
        for (start, end), value in sorted(edits.items(), reverse=True):
            spelled = json.dumps(value, ensure_ascii=False, separators=separators)
            text[start:end] = (spelled if schema else value).encode()
        return text.decode()

    def _written_again(
        self, request: Request, decided: Decisions, data: Any
    ) -> TaskFlow[Completion[Any]]:
        unbound = request.constraint.unbound
        assert unbound.schema is not None  # A choice's label can always be written in.
        schema = unbound.schema.within(pinned(decided, data))
        constraint = replace(unbound, grammar=schema.grammar, schema=schema)
        done, _ = yield from completed(request.under(constraint))
        return done

    def _free_pointers(self, text: str) -> list[str]:
        """Those of the scalars that the model wrote, and that are not labels or null."""
        if self._constraint.schema is None:
            return []
        closed = tuple(f"{it.pointer}/" for it in self._places if it.kind != "null or not")
        data = text.encode()
        return [
            pointer
            for pointer, start, end in Cursor(data + b" ").scalars
            if data[start:end] != b"null" and not f"{pointer}/".startswith(closed)
        ]

    def _confidence(self, done: Completion[Any], chances: list[Floats]) -> dict[str, float] | None:
        """The classifiers' at the places, the model's for free values, and for "" their product."""
        if not self._places:
            return done.confidence
        own, data = done.confidence or {}, data_in(done.text, self._constraint)
        found = {pointer: own.get(pointer, 1.0) for pointer in self._free_pointers(done.text)}
        for place, classes in zip(self._places, chances, strict=True):
            choice = place.choice_in(data)
            chance = float(classes[range(len(choice)), choice].prod())
            found[place.pointer] = found.get(place.pointer, 1.0) * chance
        return found | {"": math.prod(found.values())}


class DocumentAnswerer(Answerer):
    """Reads in passages. There are no logits for the whole, and labels are only written in."""

    def __init__(self, *arguments: Any, weights: ItemWeights, watch: Watch = unwatched) -> None:
        super().__init__(*arguments)
        self._weights, self._watch = weights, watch
        self._settings = replace(
            self._settings, tuning=replace(self._settings.tuning, features=False)
        )
        self._extractor = lru_cache(maxsize=4)(self._new_extractor)

    def draft(
        self, prompt: Prompt, source: Pages | str | None, shown: tuple[int, ...]
    ) -> TaskFlow[Draft]:
        extraction = self._extractor(shown).begin(prompt, source)
        done = yield from extraction.completion(partial(sifted, self._weights))
        return Draft(done, shown, [None] * len(self._places), extraction)

    def corrected(
        self, prompt: Prompt, source: Pages | str | None, draft: Draft, chances: list[Floats]
    ) -> TaskFlow[Completion[Any]]:
        yield from ()
        assert draft.extraction is not None
        done, data = draft.done, data_in(draft.done.text, self._constraint)
        written = self._spans(done.text)
        changed = [
            (place, choice)
            for place, choice in self._decisions(chances)
            if place.choice_in(data) != choice
            and place.pointer in written
            and place.is_settled_by(choice)
        ]
        if changed and (text := self._with_labels(done.text, data, changed)):
            gone = tuple(f"{place.pointer}/" for place, _ in changed)
            spans = {at: it for at, it in done.spans.items() if not f"{at}/".startswith(gone)}
            with suppress(OutputError):
                done = draft.extraction.completion_of(Found(text, spans, done.confidence or {}))
        return replace(done, confidence=self._confidence(done, chances))

    def _new_extractor(self, shown: tuple[int, ...]) -> Extractor:
        examples = [example_of(self._rows[index], self._constraint) for index in shown]
        return Extractor(self._constraint, replace(self._settings, examples=examples), self._watch)


def examples_for(examples: Examples, likeness: Floats) -> tuple[int, ...]:
    """The nearest comes last, where a model heeds it most."""
    if not examples.nearest:
        return examples.rows
    rows = np.array(examples.rows)
    return tuple(rows[np.argsort(likeness[rows])[-examples.nearest :]].tolist())


class Predictor:
    """A learned task, made ready for one call's options."""

    def __init__(
        self, learned: Learned, constraint: Compiled[Any], settings: Settings, watch: Watch
    ) -> None:
        self._contents = contents = contents_of(learned)
        rows = [contents.rows[index] for index in contents.used]
        if learned not in _indexes:
            _indexes[learned] = Words([row.text for row in rows])
        self._words = _indexes[learned]
        self._disputed = {words_of(contents.rows[index].prompt) for index in contents.disputed}
        places = [classifier.place for classifier in contents.classifiers]
        taught = constraint, settings, rows, self._words, places
        weights = contents.item_weights
        self._in_passages = DocumentAnswerer(*taught, weights=weights or {}, watch=watch)
        self._as_learned = Answerer(*taught) if weights is None else self._in_passages
        self._rows = rows

    def __call__(self, prompt: Prompt, source: str | None) -> TaskFlow[Completion[Any]]:
        return self._answer(self._as_learned, prompt, source)

    def extract(self, prompt: Prompt, source: Pages | str | None) -> TaskFlow[Completion[Any]]:
        """A text that is about as long as the rows were is read as they were."""
        chat = DocumentChat.of(prompt, source)
        text, is_one_page = chat.document.text, len(chat.document.scans) < 2
        longest = max(WHOLE, *(2 * len(row.text) for row in self._rows))
        if self._as_learned is not self._in_passages and len(text) <= longest and is_one_page:
            with suppress(LongPromptError, TruncatedError):
                return (yield from self(chat.whole, None if chat.document.scans else text))
        return (yield from self._answer(self._in_passages, prompt, source))

    def _answer(self, answerer: Answerer, prompt: Prompt, source: Any) -> TaskFlow[Completion[Any]]:
        contents = self._contents
        vector = self._words.vectors_of([quotable_text(read_messages(prompt))])
        alike = self._words.likeness_to_rows(vector)
        draft = yield from answerer.draft(prompt, source, examples_for(contents.examples, alike))
        places = zip(
            contents.classifiers, answerer.priors(draft, vector), draft.features, strict=True
        )
        chances = [probabilities(it, priors, alike, features) for it, priors, features in places]
        done = yield from answerer.corrected(prompt, source, draft, chances)
        if contents.max_error is None:
            return done
        # The threshold was tested only on texts that were read as the rows were.
        threshold = contents.threshold if answerer is self._as_learned else None
        is_sure = threshold is not None and certainty(done) >= threshold
        return replace(done, needs_review=not is_sure or words_of(prompt) in self._disputed)


def certainty(done: Completion[Any]) -> float:
    """What answers are ranked by for review. One that was steered to its end comes last."""
    return -1.0 if done.finish_reason == "closed" else (done.confidence or {}).get("", 0.0)


# An index takes seconds to build for many rows, so it lasts as its task does.
_indexes: WeakKeyDictionary[Learned, Words] = WeakKeyDictionary()
