"""`learn`: chooses the examples, fits the classifiers, and scores both on held-out rows.

The model drafts each labelled row once, after examples that do not include it. Classifiers that
were fitted without that row then correct its draft. The report and the threshold for review come
from those answers alone.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from llamarail._chat.messages import images_in, read_messages
from llamarail._compiled import Compiled
from llamarail._errors import LearnedError, warn
from llamarail._learning.answering import Answerer, DocumentAnswerer, Draft, certainty, examples_for
from llamarail._learning.classifier import Evidence, Priors, probabilities
from llamarail._learning.evaluating import Runner, data_of
from llamarail._learning.learned import (
    HELD_OPTIONS,
    Classifier,
    Contents,
    Examples,
    ItemWeights,
    Learned,
    constraint_digest,
    digest,
)
from llamarail._learning.places import data_in, places_in
from llamarail._learning.report import Report, report_of
from llamarail._learning.review import review_for
from llamarail._learning.rows import Group, Row, can_be_shown, grouped
from llamarail._learning.scoring import compare
from llamarail._learning.sieves import Judged, fitted, judged, sifted
from llamarail._learning.words import Floats, Words, likeness, representatives
from llamarail._packages import naming_missing_packages
from llamarail._tasks.flows import TaskFlow, Watch, unwatched
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options, Settings

with naming_missing_packages():
    from sklearn.model_selection import KFold

# Memory grows with the square of the rows, and this many take 3 GB.
_MOST_ROWS = 10_000
_FOLDS = 10
# With more rows than this, a few folds tell as much and take less time.
_MANY_ROWS, _FOLDS_OF_MANY = 1000, 3
# Each way of choosing examples is tried on so many rows.
_TRIAL_ROWS = 16
_FIXED_EXAMPLES, _NEAREST_EXAMPLES, _DOCUMENT_EXAMPLES = 24, 4, 3
# About 3,000 tokens, to leave the default context room for long rows.
_EXAMPLE_CHARACTERS = 9000
_CHARACTERS_OF_AN_IMAGE = 3000
_MOST_CANDIDATES = 1000
# Rows whose median has more characters are documents, and are read in passages. Where there are
# only labels to choose, a whole text is better for as long as it fits the context.
_LONG_ROW, _LONG_ROW_OF_LABELS = 4000, 16_000

Outcome = Completion[Any] | Exception
# By row.
Drafts = dict[int, Draft | Exception]


def learn(
    runtime: Runtime,
    given: list[Row],
    constraint: Compiled[Any],
    max_error: float | None,
    options: Options,
    watch: Watch = unwatched,
) -> Learned:
    if options.get("examples") or options.get("learned"):
        raise TypeError("learn takes neither examples nor learned: put them among its rows")
    settings, model = runtime.task(constraint, options).settings, runtime.identity()
    if max_error is not None and not (isinstance(max_error, int | float) and 0 < max_error < 1):
        raise ValueError(f"max_error must be a share between 0 and 1, as 0.05, not {max_error!r}")
    # A duplicate would give its twin's label away, so one row stands for each text.
    everything = grouped(given, constraint)
    groups = _sample(everything)
    rows = [group.chosen for group in groups]
    disputed = [group.chosen for group in everything if group.is_disputed]
    if disputed:
        warn(
            f"Texts whose rows have different labels: {len(disputed):,}, first that of row "
            f"{disputed[0].number + 1}. The commonest label is learned."
        )
    lesson = _Lesson(rows, constraint, settings, Runner(runtime.run_together, watch))
    examples, drafts, alternatives = lesson.drafts(has_logits=runtime.gives_features)
    item_weights, drafts = lesson.sieves(drafts) if lesson.has_documents else (None, drafts)
    classifiers, held_out = lesson.classifiers(drafts)
    outcomes = [alternatives.get(index, outcome) for index, outcome in enumerate(held_out)]

    report = lesson.report(outcomes)
    report.notes.append(_summary(len(rows), len(given) - len(everything), examples, classifiers))
    threshold = None if max_error is None else _threshold(groups, outcomes, report, max_error)
    held = {name: getattr(settings, name) for name in HELD_OPTIONS}
    places = {row.number: at for at, row in enumerate(given)}
    return Learned(
        Contents(
            digest(model),
            constraint_digest(constraint),
            held,
            [row.given for row in given],
            [places[row.number] for row in rows],
            [places[row.number] for row in disputed],
            examples,
            classifiers,
            max_error,
            threshold,
            report,
            item_weights=item_weights,
        )
    )


def _sample(groups: list[Group]) -> list[Group]:
    """In a random order, as files are often sorted by label and the first rows serve as trials."""
    if len(groups) < 2:
        raise LearnedError("learning needs at least two rows whose texts differ")
    if len(groups) > _MOST_ROWS:
        warn(f"Learning from a random {_MOST_ROWS:,} of the {len(groups):,} rows.")
    return [groups[at] for at in np.random.default_rng(0).permutation(len(groups))[:_MOST_ROWS]]


class _Lesson:
    """Rows with no duplicates, in a random order."""

    def __init__(
        self, rows: list[Row], constraint: Compiled[Any], settings: Settings, runner: Runner
    ) -> None:
        self._rows, self._constraint, self._runner = rows, constraint, runner
        self._places, self._has_free_values = places_in(constraint)
        labelled = [row.given for row in rows]
        self._words = words = Words([row.text for row in labelled])
        self._likeness = likeness(words.vectors, words.vectors)
        length = np.median([len(row.text) for row in labelled])
        self.has_documents = length > (_LONG_ROW if self._has_free_values else _LONG_ROW_OF_LABELS)
        kind = partial(DocumentAnswerer, weights={}) if self.has_documents else Answerer
        self._answerer = kind(constraint, settings, labelled, words, self._places)

    def drafts(self, *, has_logits: bool) -> tuple[Examples, Drafts, dict[int, Outcome]]:
        """The best way to choose examples, and each row's draft under it.

        Last come the rows without which another way would have won, each with that way's answer.
        The choice has seen their labels, so the report must use these.
        """
        everyone = range(len(self._rows))
        # For labels alone, the logits of a plain prompt do as well as examples, and sooner.
        wants_examples = self._has_free_values or self.has_documents or not has_logits
        ways = self._ways() if wants_examples else [_Way(Examples())]
        if len(ways) == 1 or self.has_documents:  # Each trial would read the documents again.
            return ways[0].examples, self._drafted(ways[0], everyone, "reading"), {}
        # The fixed examples are tried last and on other rows, so that they are read only once.
        trial = [row for row in everyone if row not in ways[0].examples.rows][:_TRIAL_ROWS]
        tried = [self._drafted(way, trial, "trying examples") for way in reversed(ways)][::-1]
        scores = np.array([[self._score(row, drafts[row]) for row in trial] for drafts in tried])
        best = _best(scores)
        winners = {row: _best(np.delete(scores, at, axis=1)) for at, row in enumerate(trial)}
        others = {row: _outcome(tried[way][row]) for row, way in winners.items() if way != best}
        rest = [row for row in everyone if row not in trial]
        return ways[best].examples, tried[best] | self._drafted(ways[best], rest, "reading"), others

    def sieves(self, drafts: Drafts) -> tuple[ItemWeights, Drafts]:
        """The weights for items, if they help, and each draft under those fitted without it."""
        read = {row: it for row, it in drafts.items() if isinstance(it, Draft) and it.extraction}
        items = {row: self._judged(row, draft) for row, draft in read.items()}
        if len(read) < 2 or not (weights := fitted([*chain(*items.values())])):
            return {}, drafts
        rows, flows = np.array(list(read)), dict[int, TaskFlow[Draft]]()
        for others, fold in KFold(min(_FOLDS, len(rows))).split(rows):
            held_out = fitted([it for row in rows[others] for it in items[row]])
            flows |= {row: _sifted(read[row], held_out) for row in rows[fold].tolist()}
        again = dict(zip(flows, self._runner.outcomes([*flows.values()], "sifting"), strict=True))
        gain = sum(self._score(row, again[row]) - self._score(row, read[row]) for row in read)
        return (weights, drafts | again) if gain > 0 else ({}, drafts)

    def classifiers(self, drafts: Drafts) -> tuple[list[Classifier], list[Outcome]]:
        """One for each place, and each row's answer under those that were fitted without it."""
        drafted = {row: it for row, it in sorted(drafts.items()) if isinstance(it, Draft)}
        if len(drafted) < 2:
            failure = next(it for it in drafts.values() if isinstance(it, Exception))
            failure.add_note("There is nothing to learn from, as nearly every row failed so.")
            raise failure
        priors = {
            row: self._answerer.priors(draft, self._words.vectors[row])
            for row, draft in drafted.items()
        }
        rows = np.array(list(drafted))
        folds = _FOLDS if len(rows) <= _MANY_ROWS else _FOLDS_OF_MANY
        classifiers: list[Classifier] = []
        chances: dict[int, list[Floats]] = {row: [] for row in drafted}
        for number in range(len(self._places)):
            evidence = self._evidence(number, drafted, priors)
            classifiers.append(evidence.fit(rows))
            for others, fold in KFold(min(folds, len(rows))).split(rows):
                fitted = evidence.fit(rows[others])
                for row in rows[fold].tolist():
                    features = drafted[row].features[number]
                    alike = self._likeness[row]
                    chances[row].append(probabilities(fitted, priors[row][number], alike, features))
        flows = [
            self._answerer.corrected(given.prompt, given.source, draft, chances[row])
            for row, draft in drafted.items()
            for given in [self._rows[row].given]
        ]
        corrected = dict(zip(drafted, self._runner.outcomes(flows, "correcting"), strict=True))
        return classifiers, [corrected.get(row) or _outcome(drafts[row]) for row in sorted(drafts)]

    def report(self, outcomes: list[Outcome]) -> Report:
        pairs = sorted(zip(self._rows, outcomes, strict=True), key=lambda pair: pair[0].number)
        answers = [data_of(outcome) for _, outcome in pairs]
        return report_of([row for row, _ in pairs], answers, self._constraint)

    def _ways(self) -> list["_Way"]:
        """Fixed examples, the nearest, and none."""
        usable = [row for row, it in enumerate(self._rows) if can_be_shown(it, self._constraint)]
        if len(usable) < 2:
            return [_Way(Examples())]
        sample = usable[:_MOST_CANDIDATES]
        length = np.mean([_length_of(self._rows[row]) for row in sample])
        # Of a document, only some passages are shown.
        room = (
            _DOCUMENT_EXAMPLES if self.has_documents else max(int(_EXAMPLE_CHARACTERS / length), 1)
        )
        count = min(_FIXED_EXAMPLES, room, len(sample) // 2)
        chosen = [
            sample[it] for it in representatives(self._likeness[np.ix_(sample, sample)], 2 * count)
        ]
        fixed = _Way(Examples(tuple(chosen[::2])), stand_ins=tuple(chosen[1::2]))
        nearest = Examples(tuple(usable), min(_NEAREST_EXAMPLES, room, len(usable) - 1))
        return [fixed, _Way(nearest), _Way(Examples())]

    def _drafted(self, way: "_Way", rows: Sequence[int], activity: str) -> Drafts:
        shown = {row: way.shown_to(row, self._likeness[row]) for row in rows}
        # Rows with the same examples go together, so that those are read once.
        order = sorted(rows, key=lambda row: shown[row] == way.stand_ins)
        flows = [
            self._answerer.draft(
                self._rows[row].given.prompt, self._rows[row].given.source, shown[row]
            )
            for row in order
        ]
        return dict(zip(order, self._runner.outcomes(flows, activity), strict=True))

    def _judged(self, row: int, draft: Draft) -> list[Judged]:
        read = draft.extraction
        assert read is not None
        return list(judged(read.candidates, read.text, self._rows[row].expected, self._constraint))

    def _score(self, row: int, draft: Draft | Exception) -> float:
        answer = data_of(_outcome(draft))
        return compare(answer, self._rows[row].expected, self._constraint).counts().f1

    def _evidence(
        self, number: int, drafts: dict[int, Draft], priors: dict[int, list[Priors]]
    ) -> Evidence:
        """A row whose draft failed keeps its place, and is never fitted on."""
        place, everyone = self._places[number], range(len(self._rows))
        labels = [place.choice_in(data_in(row.written, self._constraint)) for row in self._rows]
        filler = next(iter(priors.values()))
        own, names = zip(*(priors.get(row, filler)[number] for row in everyone), strict=True)
        features = [drafts[row].features[number] if row in drafts else None for row in everyone]
        stacked = Priors(np.array(own), np.array(names))
        return Evidence(place, np.array(labels), stacked, features, self._likeness)


class _Way(NamedTuple):
    """A way to choose examples."""

    examples: Examples
    # What the fixed examples are shown, in place of themselves.
    stand_ins: tuple[int, ...] = ()

    def shown_to(self, row: int, alike: Floats) -> tuple[int, ...]:
        if self.stand_ins and row in self.examples.rows:
            return self.stand_ins
        return examples_for(self.examples, np.where(np.arange(len(alike)) == row, -1, alike))


def _best(scores: Floats) -> int:
    """Of fixed examples, the nearest and none, from each one's score on each row.

    The nearest are read anew for every row, so they must win by a standard error.
    """
    if not scores.size:
        return 0
    fixed, nearest, none = scores
    gains = nearest - fixed
    best = int(gains.mean() > gains.std() / np.sqrt(len(gains)) or fixed.mean() < none.mean())
    return best if scores[best].mean() >= none.mean() else 2


def _length_of(row: Row) -> int:
    pictures = len(images_in(read_messages(row.given.prompt)))
    return len(row.given.text + row.written) + pictures * _CHARACTERS_OF_AN_IMAGE


def _sifted(draft: Draft, weights: ItemWeights) -> TaskFlow[Draft]:
    assert draft.extraction is not None
    return draft._replace(done=(yield from draft.extraction.completion(partial(sifted, weights))))


def _outcome(draft: Draft | Exception) -> Outcome:
    return draft if isinstance(draft, Exception) else draft.done


def _threshold(
    groups: list[Group], outcomes: list[Outcome], report: Report, max_error: float
) -> float | None:
    """A common text that is wrong will be wrong often, so it counts for each of its rows.

    One that is right counts once, since its rows may be mere copies, which are no more evidence.
    """
    wrong = {mistake.row for mistake in report.mistakes}
    confidences, are_right = list[float](), list[bool]()
    for group, outcome in zip(groups, outcomes, strict=True):
        # The rest are never passed as they are.
        if isinstance(outcome, Completion) and not group.is_disputed:
            is_right = group.chosen.number not in wrong
            count = 1 if is_right else group.size
            confidences += [certainty(outcome)] * count
            are_right += [is_right] * count
    threshold, note = review_for(confidences, are_right, max_error)
    report.notes.append(note)
    if threshold is None:
        warn(note)
    return threshold


def _summary(rows: int, duplicates: int, examples: Examples, classifiers: list[Classifier]) -> str:
    shown = examples.nearest or len(examples.rows)
    kind = "nearest" if examples.nearest else "fixed"
    return (
        f"Scored on {rows:,} rows, each held out in turn. Duplicates left out: {duplicates:,}. "
        f"Examples: {f'{shown} {kind}' if shown else 'none'}. Places learned: {len(classifiers)}."
    )
