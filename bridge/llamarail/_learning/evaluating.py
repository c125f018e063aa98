"""`evaluate`: scores a constraint's answers against labelled rows."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeVar

from llamarail._chat.examples import as_data
from llamarail._chat.messages import Prompt, images_in, read_messages
from llamarail._chat.template import TemplateError
from llamarail._compiled import Compiled
from llamarail._documents.document import Pages, with_text
from llamarail._errors import LearnedError, OutputError, TruncatedError
from llamarail._grammar.limits import LimitError
from llamarail._grounding.source import SourceError
from llamarail._learning.report import Report, report_of
from llamarail._learning.routing import row_answerer
from llamarail._learning.rows import Row, Scanned, words_of
from llamarail._tasks.flows import TaskFlow, Watch, unwatched
from llamarail._tasks.request import LongPromptError
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options

T = TypeVar("T")

# A row's own text may cause these. Any other error, such as an outage, says nothing of the answers.
_OF_ONE_ROW = (OutputError, TruncatedError, LongPromptError, TemplateError, SourceError, LimitError)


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
    flows = [answer(*_asked(row)) for row in unseen]
    outcomes = outcomes_of(runtime, flows, watch, "evaluating")
    report = report_of(unseen, list(map(data_of, outcomes)), constraint)
    if count := len(rows) - len(unseen):
        report.notes.append(f"Left out as examples, or as rows that were learned from: {count:,}.")
    flags = [it.needs_review if isinstance(it, Completion) else None for it in outcomes]
    if any(flag is not None for flag in flags):
        passed = {row.number for row, flag in zip(unseen, flags, strict=True) if flag is False}
        wrong = sum(mistake.row in passed for mistake in report.mistakes)
        report.notes.append(f"Rows not flagged for review: {len(passed):,}, with {wrong:,} wrong.")
    return report


def outcomes_of(
    runtime: Runtime, flows: Sequence[TaskFlow[T]], watch: Watch, activity: str
) -> list[T | Exception]:
    """Each flow's result, or its error if that is its row's own."""
    found = []
    with closing(runtime.run_together(flows)) as outcomes:
        for outcome in watch(outcomes, activity, len(flows)):
            if isinstance(outcome, Exception) and not isinstance(outcome, _OF_ONE_ROW):
                raise outcome
            found.append(outcome)
    return found


def _asked(row: Row) -> tuple[Prompt, Pages | str | None]:
    """Its prompt and its source. Beside pictures that are not its own scans, it is one request."""
    given = row.given
    pictures = images_in(read_messages(given.prompt))
    if isinstance(given, Scanned) and len(pictures) == len(given.document.scans):
        return given.document.text, given.document
    if row.is_document and not pictures:
        return given.prompt, Pages(given.source or given.text)
    return given.prompt, given.source


def data_of(outcome: Completion[Any] | Exception) -> Any:
    return outcome if isinstance(outcome, Exception) else as_data(outcome.value)
