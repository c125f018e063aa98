"""`evaluate`: scores a constraint's answers against labelled rows."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from llamarail._chat.examples import as_data
from llamarail._chat.messages import images_in, read_messages
from llamarail._chat.template import TemplateError
from llamarail._compiled import Compiled
from llamarail._documents.document import Pages, with_text
from llamarail._errors import LearnedError, OutputError, TruncatedError
from llamarail._grammar.limits import LimitError
from llamarail._grounding.source import SourceError
from llamarail._learning.answerers import row_answerer
from llamarail._learning.report import Report, report_of
from llamarail._learning.rows import Row, words_of
from llamarail._tasks.flows import RunTogether, TaskFlow, Watch, unwatched
from llamarail._tasks.request import LongPromptError
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options

T = TypeVar("T")

# A row's own text may cause these. Any other error, such as an outage, says nothing of the answers.
_OF_ONE_ROW = (OutputError, TruncatedError, LongPromptError, TemplateError, SourceError, LimitError)


class Runner(NamedTuple):
    run_together: RunTogether
    watch: Watch

    def outcomes(self, flows: Sequence[TaskFlow[T]], activity: str) -> list[T | Exception]:
        """Each flow's result, or its error if that is its row's own."""
        found = []
        with closing(self.run_together(flows)) as outcomes:
            for outcome in self.watch(outcomes, activity, len(flows)):
                if isinstance(outcome, Exception) and not isinstance(outcome, _OF_ONE_ROW):
                    raise outcome
                found.append(outcome)
        return found


def evaluate(
    runtime: Runtime,
    rows: list[Row],
    constraint: Compiled[Any],
    options: Options,
    watch: Watch = unwatched,
) -> Report:
    """A row is left out if the model is shown its label, or has learned from it."""
    examples = list(map(with_text, options.get("examples") or ()))
    answer = row_answerer(runtime, constraint, options | {"examples": examples}, unwatched)
    seen = [prompt for prompt, _ in examples]
    if learned := options.get("learned"):
        from llamarail._learning.learned import contents_of

        seen += [row.prompt for row in contents_of(learned).rows]
    known = set(map(words_of, seen))
    unseen = [row for row in rows if words_of(row.given.prompt) not in known]
    if not unseen:
        raise LearnedError("every row is an example or was learned from, so none can be scored")
    flows = [answer(row.given.prompt, _source_of(row)) for row in unseen]
    outcomes = Runner(runtime.run_together, watch).outcomes(flows, "evaluating")
    report = report_of(unseen, list(map(data_of, outcomes)), constraint)
    if count := len(rows) - len(unseen):
        report.notes.append(f"Left out as examples, or as rows that were learned from: {count:,}.")
    done = [
        (row, it) for row, it in zip(unseen, outcomes, strict=True) if isinstance(it, Completion)
    ]
    if any(it.needs_review is not None for _, it in done):
        passed = {row.number for row, it in done if not it.needs_review}
        wrong = sum(mistake.row in passed for mistake in report.mistakes)
        report.notes.append(f"Rows not flagged for review: {len(passed):,}, with {wrong:,} wrong.")
    return report


def _source_of(row: Row) -> Pages | str | None:
    given = row.given
    is_text = row.is_document and not images_in(read_messages(given.prompt))
    return Pages(given.source or given.text) if is_text else given.source


def data_of(outcome: Completion[Any] | Exception) -> Any:
    return outcome if isinstance(outcome, Exception) else as_data(outcome.value)
