"""`learn`: chooses the examples, fits the classifiers, and scores both on held-out rows.

The model drafts each labelled row once, after examples that do not include it. Classifiers that
were fitted without that row then correct its draft. The report and the threshold for review come
from those answers alone.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from llamarail._chat.messages import images_in, read_messages
from llamarail._compiled import Compiled
from llamarail._documents.examples import can_be_shown
from llamarail._documents.extracting import Extraction
from llamarail._errors import LearnedError, warn
from llamarail._learning.answering import Draft, FewShotModel, certainty
from llamarail._learning.classifier import Evidence, Floats, Priors, Words, probabilities
from llamarail._learning.evaluating import data_of, outcomes_of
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
from llamarail._learning.rows import Group, Row, example_of, grouped
from llamarail._learning.scoring import compare
from llamarail._learning.sieves import fitted, judged, sifted
from llamarail._packages import naming_missing_packages
from llamarail._tasks.flows import TaskFlow, Watch, unwatched
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options, Settings

with naming_missing_packages():
    from scipy.stats import binom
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
# The chance that `max_error` does not hold.
_RISK = 0.1
# A test on the fewest rows allows no error, so one unlucky row would end the search. It starts
# instead from half of the rows, or from this many times the fewest.
_LATEST_START = 8

T = TypeVar("T")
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
    lesson = _Lesson(rows, constraint, settings, runtime, watch)
    examples, drafts, alternatives = lesson.drafts()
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
        self,
        rows: list[Row],
        constraint: Compiled[Any],
        settings: Settings,
        runtime: Runtime,
        watch: Watch,
    ) -> None:
        self._rows, self._constraint, self._runtime, self._watch = rows, constraint, runtime, watch
        self._places, self._has_free_values = places_in(constraint)
        labelled = [row.given for row in rows]
        self._words = words = Words([row.text for row in labelled])
        self._likeness = words.likeness_among_rows()
        length = np.median([len(row.text) for row in labelled])
        self.has_documents = length > (_LONG_ROW if self._has_free_values else _LONG_ROW_OF_LABELS)
        self._few_shot = FewShotModel(constraint, settings, labelled, words, self._places)

    def drafts(self) -> tuple[Examples, Drafts, dict[int, Outcome]]:
        """The best way to choose examples, and each row's draft under it.

        Last come the rows without which another way would have won, each with that way's answer.
        The choice has seen their labels, so the report must use these.
        """
        everyone = range(len(self._rows))
        # For labels alone, the logits of a plain prompt do as well as examples, and sooner.
        has_logits = self._runtime.gives_features and not self.has_documents
        wants_examples = self._has_free_values or not has_logits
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
        read = {row: it for row, it in drafts.items() if isinstance(it, Draft)}
        items = {
            row: list(judged(it.origin, self._rows[row].expected, self._constraint))
            for row, it in read.items()
            if isinstance(it.origin, Extraction)
        }
        if len(read) < 2 or not (weights := fitted([*chain(*items.values())])):
            return {}, drafts
        rows, flows = np.array(list(read)), dict[int, TaskFlow[Draft]]()
        for others, fold in KFold(min(_FOLDS, len(rows))).split(rows):
            held_out = fitted([it for row in rows[others] for it in items[row]])
            flows |= {row: _sifted(read[row], held_out) for row in rows[fold].tolist()}
        again = self._run(flows, "sifting")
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
            row: self._few_shot.priors(draft, self._words.vectors[row])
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
        flows = {row: self._few_shot.corrected(it, chances[row]) for row, it in drafted.items()}
        corrected = self._run(flows, "correcting")
        return classifiers, [corrected.get(row) or _outcome(drafts[row]) for row in sorted(drafts)]

    def report(self, outcomes: list[Outcome]) -> Report:
        pairs = sorted(zip(self._rows, outcomes, strict=True), key=lambda pair: pair[0].number)
        answers = [data_of(outcome) for _, outcome in pairs]
        return report_of([row for row, _ in pairs], answers, self._constraint)

    def _ways(self) -> list["_Way"]:
        """Fixed examples, the nearest, and none."""
        pairs = (example_of(it.given, self._constraint) for it in self._rows)
        usable = [row for row, pair in enumerate(pairs) if can_be_shown(pair, self._constraint)]
        if len(usable) < 2:
            return [_Way(Examples())]
        sample = usable[:_MOST_CANDIDATES]
        length = np.mean([_length_of(self._rows[row]) for row in sample])
        fitting = max(int(_EXAMPLE_CHARACTERS / length), 1)
        # Of a document, only some passages are shown.
        room = _DOCUMENT_EXAMPLES if self.has_documents else fitting
        count = min(_FIXED_EXAMPLES, room, len(sample) // 2)
        kernel = self._likeness[np.ix_(sample, sample)]
        chosen = [sample[it] for it in _representatives(kernel, 2 * count)]
        fixed = _Way(Examples(tuple(chosen[::2])), stand_ins=tuple(chosen[1::2]))
        nearest = Examples(tuple(usable), min(_NEAREST_EXAMPLES, room, len(usable) - 1))
        return [fixed, _Way(nearest), _Way(Examples())]

    def _drafted(self, way: "_Way", rows: Sequence[int], activity: str) -> Drafts:
        shown = {row: way.shown_to(row, self._likeness[row]) for row in rows}
        # Rows with the same examples go together, so that those are read once.
        order = sorted(rows, key=lambda row: shown[row] == way.stand_ins)
        draft = self._few_shot.in_passages if self.has_documents else self._few_shot.whole
        given = {row: self._rows[row].given for row in order}
        flows = {row: draft(it.prompt, it.source, shown[row]) for row, it in given.items()}
        return self._run(flows, activity)

    def _run(self, flows: dict[int, TaskFlow[T]], activity: str) -> dict[int, T | Exception]:
        outcomes = outcomes_of(self._runtime, list(flows.values()), self._watch, activity)
        return dict(zip(flows, outcomes, strict=True))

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
        return self.examples.shown(np.where(np.arange(len(alike)) == row, -1, alike))


def _representatives(kernel: Floats, count: int) -> list[int]:
    """Rows of which every other is like one, chosen greedily as in facility location."""
    covered, chosen = np.zeros(len(kernel), np.float32), list[int]()
    for _ in range(min(count, len(kernel))):
        gains = np.maximum(kernel - covered, 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, kernel[chosen[-1]])
    return chosen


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
    assert isinstance(draft.origin, Extraction)
    return draft._replace(done=(yield from draft.origin.completion(partial(sifted, weights))))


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
    threshold, note = review_threshold(confidences, are_right, max_error)
    report.notes.append(note)
    if threshold is None:
        warn(note)
    return threshold


def review_threshold(
    confidences: Sequence[float], are_right: Sequence[bool], max_error: float
) -> tuple[float | None, str]:
    """The confidence below which answers are flagged, or None for all, and a note for the report.

    This is Learn then Test (arXiv 2110.01052), on held-out answers. Thresholds are tried in a fixed
    order, each lower than the last, until an exact binomial test fails. Only the first wrong pass
    can do harm, so the tests need no correction for their number.
    """
    count, fewest = len(confidences), math.ceil(math.log(_RISK) / math.log1p(-max_error))
    bound = f"max_error={max_error:g}"
    if count < fewest:
        more = f"at least {fewest - count:,} more labelled rows"
        return None, f"Every row is flagged for review: {bound} needs {more}."
    order = np.argsort(confidences)[::-1]
    ranked, errors = np.asarray(confidences)[order], np.cumsum(~np.asarray(are_right)[order])
    sizes = np.arange(1, count + 1)
    # A threshold cannot part two rows of equal confidence.
    can_end = np.append(ranked[1:] < ranked[:-1], True)
    is_tried = can_end & (sizes >= _start(count, fewest, max_error))
    passes = binom.cdf(errors, sizes, max_error) <= _RISK
    accepted = sizes[is_tried][np.logical_and.accumulate(passes[is_tried])]
    if not accepted.size:
        cause = "even the surest answers are not right often enough to show it"
        advice = "Label more rows, allow more error, or use a larger model."
        return None, f"Every row is flagged for review under {bound}: {cause}. {advice}"
    size = int(accepted[-1])
    return (
        float(ranked[size - 1]),
        f"Under {bound}, about {1 - size / count:.0%} of rows are flagged for review. Of the "
        f"{size:,} held-out rows that were not, {errors[size - 1]:,} had a mistake.",
    )


def _start(count: int, fewest: int, max_error: float) -> int:
    """The fewest rows that allow as many errors as the wanted start does."""
    sizes = np.arange(fewest, max(min(count // 2, _LATEST_START * fewest), fewest) + 1)
    allowed = binom.ppf(_RISK, sizes, max_error)
    return int(sizes[allowed == allowed[-1]][0])


def _summary(rows: int, duplicates: int, examples: Examples, classifiers: list[Classifier]) -> str:
    shown = examples.nearest or len(examples.rows)
    kind = "nearest" if examples.nearest else "fixed"
    return (
        f"Scored on {rows:,} rows, each held out in turn. Duplicates left out: {duplicates:,}. "
        f"Examples: {f'{shown} {kind}' if shown else 'none'}. Places learned: {len(classifiers)}."
    )
