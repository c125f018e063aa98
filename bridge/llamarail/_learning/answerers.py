"""Chooses the flow that answers a call: one request, a document's passages, or a learned task."""

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from llamarail._chat.messages import Prompt
from llamarail._chat.template import NoVisionError
from llamarail._compiled import Compiled
from llamarail._constraint import as_compiled
from llamarail._documents.document import Pages, with_text
from llamarail._documents.extracting import Extract, Extractor, of_any_length
from llamarail._tasks.flows import Answerer, TaskFlow, Watch, answer, unwatched
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import UNTUNED, Options, Tuning

if TYPE_CHECKING:
    from llamarail._learning.answering import Predictor


def answerer(
    runtime: Runtime, output: object, options: Options, tuning: Tuning = UNTUNED
) -> Answerer:
    if options.get("learned") is None:
        return partial(answer, runtime.task(output, options, tuning))
    return _predictor(runtime, output, options, unwatched)


def extractor(runtime: Runtime, output: object, options: Options, watch: Watch) -> Extract:
    extract: Extract
    if options.get("learned") is not None:
        extract = _predictor(runtime, output, options, watch).extract
    else:
        settings = runtime.task(output, options | {"examples": ()}).settings
        settings = replace(settings, examples=options.get("examples", ()))
        extract = Extractor(as_compiled(output), settings, watch)

    def checking(prompt: Prompt, document: Pages | str | None) -> TaskFlow[Completion[Any]]:
        if isinstance(document, Pages) and document.scans and (remedy := runtime.why_blind()):
            raise NoVisionError(f"{document.why_unread}, and {remedy}")
        return (yield from extract(prompt, document))

    return checking


def row_answerer(
    runtime: Runtime, constraint: Compiled[Any], options: Options, watch: Watch
) -> Extract:
    """For the rows of a file, of which some may be documents, or too long for the context."""
    options = options | {"examples": list(map(with_text, options.get("examples") or ()))}
    extract = cache(lambda: extractor(runtime, constraint, options, watch))
    whole = answerer(runtime, constraint, options)
    return of_any_length(whole, lambda *row: extract()(*row), constraint, options["examples"])


def _predictor(runtime: Runtime, output: object, options: Options, watch: Watch) -> "Predictor":
    from llamarail._learning.answering import Predictor
    from llamarail._learning.learned import check_learned_for, with_held_options

    settings = runtime.task(output, with_held_options(options)).settings
    constraint = as_compiled(output).in_locale(settings.locale)
    check_learned_for(options["learned"], constraint, runtime.identity())
    return Predictor(options["learned"], constraint, settings, watch)
