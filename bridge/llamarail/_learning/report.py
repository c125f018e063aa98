"""`Report`: how right a set of answers is."""

import html
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llamarail._compiled import Compiled
from llamarail._learning.rows import Row
from llamarail._learning.scoring import Comparison, Counts, compare

_CONFUSIONS_SHOWN = _MISTAKES_SHOWN = 10
_WIDEST_CELL = 48
_ABSENT = "(none)"
# The normal quantile for an interval of 95%.
_Z = 1.96

Table = list[list[str]]


class Score(NamedTuple):
    """A score over some rows, and the ends of its 95% interval."""

    value: float
    low: float
    high: float
    rows: int


class Mistake(NamedTuple):
    """`row` counts from 0. The values are JSON data, and a row that failed has an `error`."""

    row: int
    text: str
    expected: Any
    answer: Any
    error: str | None = None


class Confusion(NamedTuple):
    pointer: str
    expected: str
    answer: str
    rows: int


@dataclass(frozen=True, repr=False)
class Report:
    """Scores against labelled rows. It prints as a table, and shows as HTML in a notebook.

    `score` is the accuracy, or for objects and lists the F1 over their values. `fields` has the
    same for each JSON pointer, and `mistakes` lists the rows that are not wholly right.
    """

    overall: Score
    by_field: dict[str, Score]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> float:
        return self.overall.value

    @property
    def fields(self) -> dict[str, float]:
        return {pointer: score.value for pointer, score in self.by_field.items()}

    def __repr__(self) -> str:
        return "\n\n".join([*map(_as_text, self._tables()), "\n".join(self.notes)]).rstrip()

    def _repr_html_(self) -> str:
        notes = (f"<p>{html.escape(note)}</p>" for note in self.notes)
        return "".join([*map(_as_html, self._tables()), *notes])

    def _tables(self) -> Iterator[Table]:
        rows = self.overall.rows
        scores = {"Overall": self.overall}
        if self.by_field.keys() - {""}:
            scores["Whole rows"] = _score((rows - len(self.mistakes)) / rows, rows)
            scores |= self.by_field
        yield [["", "Score", "95% interval", "Rows"]] + [
            [name, f"{it.value:.2f}", f"{it.low:.2f} to {it.high:.2f}", f"{it.rows:,}"]
            for name, it in scores.items()
        ]
        if self.confusions:
            yield [["Confused", "Label", "Answer", "Rows"]] + [
                [it.pointer, it.expected, it.answer, f"{it.rows:,}"] for it in self.confusions
            ]
        if shown := self.mistakes[:_MISTAKES_SHOWN]:
            title = f"Mistakes: {len(shown)} of {len(self.mistakes):,}"
            yield [[title, "Text", "Label", "Answer"]] + [
                [f"Row {it.row + 1}", it.text, *_difference(it)] for it in shown
            ]


def report_of(rows: Sequence[Row], answers: Sequence[Any], constraint: Compiled[Any]) -> Report:
    """Each answer is JSON data, or the error of a row that failed."""
    pairs = list(zip(rows, answers, strict=True))
    compared = [compare(answer, row.expected, constraint) for row, answer in pairs]
    pointers = dict.fromkeys(fact.pointer for it in compared for fact in (*it.wanted, *it.given))
    by_field = {
        pointer: _f1([counts for it in compared if any(counts := it.counts(pointer))])
        for pointer in pointers
    }
    confusions = Counter(confusion for it in compared for confusion in _confusions(it))
    common = confusions.most_common(_CONFUSIONS_SHOWN)
    return Report(
        _f1([it.counts() for it in compared]),
        by_field,
        [Confusion(*confusion, count) for confusion, count in common],
        [_mistake(*pair) for pair, it in zip(pairs, compared, strict=True) if not it.is_right],
    )


def _f1(rows: list[Counts]) -> Score:
    return _score(Counts(*map(sum, zip(*rows, strict=True))).f1, len(rows))


def _score(share: float, rows: int) -> Score:
    """Wilson's interval. It counts rows and not facts, as those of one row go wrong together."""
    spread = _Z**2 / rows
    middle = (share + spread / 2) / (1 + spread)
    reach = math.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return Score(share, max(middle - reach, 0), min(middle + reach, 1), rows)


def _confusions(row: Comparison) -> Iterator[tuple[str, str, str]]:
    missing, extra = row.wanted - row.given, row.given - row.wanted
    for pointer in dict.fromkeys(fact.pointer for fact in (*missing, *extra)):
        expected, answer = (
            ", ".join(sorted(it.value for it in facts if it.pointer == pointer)) or _ABSENT
            for facts in (missing, extra)
        )
        yield pointer, expected, answer


def _mistake(row: Row, answer: Any) -> Mistake:
    if isinstance(answer, Exception):
        return Mistake(row.number, row.given.text, row.expected, None, str(answer))
    return Mistake(row.number, row.given.text, row.expected, answer)


def _difference(mistake: Mistake) -> tuple[str, str]:
    """The label and the answer, without the keys in which they agree."""
    expected, answer = mistake.expected, mistake.answer
    if isinstance(expected, dict) and isinstance(answer, dict):
        keys = [key for key in expected | answer if expected.get(key) != answer.get(key)]
        expected, answer = ({key: it.get(key) for key in keys} for it in (expected, answer))
    return repr(expected), repr(answer) if mistake.error is None else mistake.error


def _as_text(table: Table) -> str:
    table = [list(map(_shortened, line)) for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def _shortened(cell: str) -> str:
    """One line, with nothing that could drive a terminal."""
    line = "".join(char if char.isprintable() else " " for char in cell[: _WIDEST_CELL + 1])
    return line if len(line) <= _WIDEST_CELL else line[: _WIDEST_CELL - 1] + "…"


def _as_html(table: Table) -> str:
    def line(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(it[:300])}</{tag}>' for it in cells)}</tr>"

    header, *rest = table
    return f"<table>{line(header, 'th')}{''.join(line(cells, 'td') for cells in rest)}</table>"
