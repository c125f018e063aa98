"""Answers a prompt under a learned task: the model drafts, and the classifiers correct.

The draft gives the model's choice and its logits at each place. Where a classifier chooses
otherwise, its label is written in. If free text follows, or must now be written, the model is asked
again with the choices fixed, so that the rest agrees with them.

Correcting a finished draft, and not steering it token by token, lets one pass over the labelled
rows give both the features and the held-out answers. It also works on a server.
"""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from llamarail._chat.messages import Prompt, quotable_text, with_images
from llamarail._compiled import Compiled, validating_in
from llamarail._decode.cursor import Cursor
from llamarail._documents.asking import DocumentChat, Questionnaire
from llamarail._documents.document import Pages
from llamarail._documents.extracting import Extraction, whole_if_short
from llamarail._documents.gathering import Found
from llamarail._documents.passages import WHOLE
from llamarail._errors import ConstraintError, OutputError, TruncatedError
from llamarail._grounding.tracing import with_spans
from llamarail._learning.classifier import Floats, Priors, Words, probabilities
from llamarail._learning.learned import ItemWeights, Learned, contents_of
from llamarail._learning.places import Decisions, Place, data_in, pinned
from llamarail._learning.rows import Labelled, example_of, words_of
from llamarail._learning.sieves import sifted
from llamarail._quote import Span
from llamarail._schema.shapes import Schema
from llamarail._tasks.flows import TaskFlow, Watch, completed, unwatched
from llamarail._tasks.request import LongPromptError, Request, Task
from llamarail._tasks.results import Completion
from llamarail._tasks.settings import Settings

# An index takes seconds to build for many rows, so it lasts as its task does.
_indexes: WeakKeyDictionary[Learned, Words] = WeakKeyDictionary()


class Draft(NamedTuple):
    """The model's own answer."""

    done: Completion[Any]
    # For each place.
    features: list[Floats | None]
    # The reading of its passages, or else what makes its request again. A request holds a whole
    # grammar, which is too much to keep for every row.
    origin: Extraction | Callable[[], Request]


class Predictor:
    """A learned task, made ready for one call's options."""

    def __init__(
        self, learned: Learned, constraint: Compiled[Any], settings: Settings, watch: Watch
    ) -> None:
        self._contents = contents = contents_of(learned)
        self._images = settings.images
        self._rows = rows = [contents.rows[index] for index in contents.used]
        if learned not in _indexes:
            _indexes[learned] = Words([row.text for row in rows])
        self._words = _indexes[learned]
        self._disputed = {words_of(contents.rows[index].prompt) for index in contents.disputed}
        self._has_documents = contents.item_weights is not None
        places = [classifier.place for classifier in contents.classifiers]
        self._few_shot = FewShotModel(constraint, settings, rows, self._words, places, watch)

    def answer(self, prompt: Prompt, source: str | None) -> TaskFlow[Completion[Any]]:
        """It is read as the rows were."""
        return self._answer(prompt, source, in_passages=self._has_documents)

    def extract(self, chat: DocumentChat) -> TaskFlow[Completion[Any]]:
        done = yield from whole_if_short(chat, self._longest_whole, self.answer)
        return done or (yield from self._answer(chat.messages, chat.document, in_passages=True))

    @cached_property
    def _longest_whole(self) -> int:
        """A text that is about as long as the rows were is read as they were."""
        return 0 if self._has_documents else max(WHOLE, *(2 * len(it.text) for it in self._rows))

    def _answer(
        self, prompt: Prompt, source: Any, *, in_passages: bool
    ) -> TaskFlow[Completion[Any]]:
        contents, few_shot = self._contents, self._few_shot
        messages = with_images(prompt, self._images)
        vector = self._words.vectors_of([quotable_text(messages)])
        alike = self._words.likeness_to_rows(vector)
        shown = contents.examples.shown(alike)
        if in_passages:
            draft = yield from few_shot.in_passages(prompt, source, shown, contents.item_weights)
        else:
            draft = yield from few_shot.whole(prompt, source, shown)
        each = zip(
            contents.classifiers, few_shot.priors(draft, vector), draft.features, strict=True
        )
        chances = [probabilities(it, priors, alike, features) for it, priors, features in each]
        done = yield from few_shot.corrected(draft, chances)
        if contents.max_error is None:
            return done
        # The threshold was tested only on texts that were read as the rows were.
        threshold = contents.threshold if in_passages == self._has_documents else None
        is_sure = threshold is not None and certainty(done) >= threshold
        return replace(done, needs_review=not is_sure or words_of(messages) in self._disputed)


def certainty(done: Completion[Any]) -> float:
    """What answers are ranked by for review. One that was steered to its end comes last."""
    return -1.0 if done.finish_reason == "closed" else (done.confidence or {}).get("", 0.0)


class FewShotModel:
    """Asks the model about prompts, with the labelled rows that are `shown` as its examples."""

    def __init__(
        self,
        constraint: Compiled[Any],
        settings: Settings,
        rows: Sequence[Labelled],
        words: Words,
        places: list[Place],
        watch: Watch = unwatched,
    ) -> None:
        self._constraint, self._settings, self._watch = constraint, settings, watch
        self._rows, self._places = rows, places
        self._names = [words.vectors_of([*chain(*place.names)]) for place in places]
        self._task = lru_cache(maxsize=4)(self._new_task)
        self._questionnaire = lru_cache(maxsize=4)(self._new_questionnaire)

    def whole(self, prompt: Prompt, source: str | None, shown: tuple[int, ...]) -> TaskFlow[Draft]:
        """If the context is too small for the examples, the first half of them go."""
        request = partial(self._request, prompt, source, shown)
        try:
            done, transcript = yield from completed(request())
        except LongPromptError:
            if not shown:
                raise
            return (yield from self.whole(prompt, source, shown[(len(shown) + 1) // 2 :]))
        spans = self._spans(done.text)
        written = [it.pointer for it in self._places if it.pointer in spans]
        features = transcript.features_at(spans[pointer][0] for pointer in written)
        by_pointer = dict(zip(written, features, strict=True))
        return Draft(done, [by_pointer.get(it.pointer) for it in self._places], request)

    def in_passages(
        self,
        prompt: Prompt,
        source: Pages | str | None,
        shown: tuple[int, ...],
        weights: ItemWeights | None = None,
    ) -> TaskFlow[Draft]:
        """There are no logits for the whole, so it has no features."""
        chat = DocumentChat.of(prompt, source)
        extraction = Extraction(self._questionnaire(shown), self._watch, chat)
        done = yield from extraction.completion(partial(sifted, weights or {}))
        return Draft(done, [None] * len(self._places), extraction)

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

    def corrected(self, draft: Draft, chances: list[Floats]) -> TaskFlow[Completion[Any]]:
        """`chances` has each place's probabilities. If the constraint refuses, the draft stands."""
        done, data = draft.done, data_in(draft.done.text, self._constraint)
        choices = [tuple(it.argmax(axis=-1).tolist()) for it in chances]
        decided = list(zip(self._places, choices, strict=True))
        if changed := [(place, it) for place, it in decided if place.choice_in(data) != it]:
            with suppress(ConstraintError, OutputError, TruncatedError):
                if isinstance(draft.origin, Extraction):
                    done = self._relabelled(done, changed, draft.origin)
                else:
                    request = draft.origin()
                    done = self._rewritten(done, changed, request) or (
                        yield from _written_again(request, pinned(decided, data))
                    )
        return replace(done, confidence=self._confidence(done, chances))

    def _request(self, prompt: Prompt, source: str | None, shown: tuple[int, ...]) -> Request:
        task = self._task(shown)
        return task.request(prompt, source if task.quotes else None)

    def _new_task(self, shown: tuple[int, ...]) -> Task:
        return Task(self._constraint, self._showing(shown, features=bool(self._places)))

    def _new_questionnaire(self, shown: tuple[int, ...]) -> Questionnaire:
        return Questionnaire(self._constraint, self._showing(shown, features=False))

    def _showing(self, shown: tuple[int, ...], *, features: bool) -> Settings:
        examples = [example_of(self._rows[index], self._constraint) for index in shown]
        tuning = replace(self._settings.tuning, logprobs=True, features=features)
        return replace(self._settings, examples=examples, tuning=tuning)

    def _rewritten(
        self, done: Completion[Any], changed: Decisions, request: Request
    ) -> Completion[Any] | None:
        """The draft with other labels in it, unless the model has to write something anew."""
        if self._settled(done.text, changed) != changed:
            return None
        spans = self._spans(done.text)
        edited = [spans[place.pointer] for place, _ in changed]
        free = [spans[pointer] for pointer in self._free_pointers(done.text)]
        if any(span > min(edited) and span not in edited for span in free):
            return None
        text = self._with_labels(done.text, changed)
        if text is None or not request.constraint.matches(text):
            return None
        with validating_in(request.settings.context):
            value, quotes = with_spans(request.constraint.parse_output, text, ())
        # The same values were quoted before, and then their readings were known.
        kept = {pointer: done.spans.get(pointer, span) for pointer, span in quotes.items()}
        return replace(done, value=value, text=text, spans=kept)

    def _relabelled(
        self, done: Completion[Any], changed: Decisions, extraction: Extraction
    ) -> Completion[Any]:
        """A document is not read again, so it takes only the changes that can be written in."""
        changed = self._settled(done.text, changed)
        if not changed or not (text := self._with_labels(done.text, changed)):
            return done
        gone = tuple(f"{place.pointer}/" for place, _ in changed)
        spans = {at: it for at, it in done.spans.items() if not f"{at}/".startswith(gone)}
        return extraction.completion_of(Found(text, spans, done.confidence or {}))

    def _settled(self, text: str, changed: Decisions) -> Decisions:
        """Those that only replace a value in the text, with one that needs no model."""
        spans = self._spans(text)
        return [(it, to) for it, to in changed if it.pointer in spans and it.is_settled_by(to)]

    def _with_labels(self, written: str, changed: Decisions) -> str | None:
        """None if one of the places is inside another."""
        spans, data = self._spans(written), data_in(written, self._constraint)
        edits = {spans[place.pointer]: place.value_of(choice, data) for place, choice in changed}
        if any(later[0] < earlier[1] for earlier, later in pairwise(sorted(edits))):
            return None
        schema = self._constraint.schema
        separators = (",", ":") if schema and schema.whitespace == "compact" else None
        text = bytearray(written.encode())
        for (start, end), value in sorted(edits.items(), reverse=True):
            spelled = json.dumps(value, ensure_ascii=False, separators=separators)
            text[start:end] = (spelled if schema else value).encode()
        return text.decode()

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

    def _spans(self, text: str) -> dict[str, Span]:
        """Where each value is, in bytes."""
        if self._constraint.schema is None:
            return {"": (0, len(text.encode()))}
        return Cursor(text.encode() + b" ").spans  # The space ends a last number.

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


def _written_again(request: Request, choices: Schema) -> TaskFlow[Completion[Any]]:
    unbound = request.constraint.unbound
    assert unbound.schema is not None  # A choice's label can always be written in.
    schema = unbound.schema.within(choices)
    constraint = replace(unbound, grammar=schema.grammar, schema=schema)
    done, _ = yield from completed(request.under(constraint))
    return done
