"""Chooses the flow that answers a call: one request, a document's passages, or a learned task."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from llamarail._chat.messages import Prompt, last_user_text, read_messages
from llamarail._chat.template import NoVisionError
from llamarail._compiled import Compiled
from llamarail._constraint import as_compiled
from llamarail._documents.asking import DocumentChat, Questionnaire
from llamarail._documents.document import Pages, with_text
from llamarail._documents.extracting import Extract, extract
from llamarail._documents.passages import FOR_LISTS, WHOLE
from llamarail._grammar.limits import LimitError
from llamarail._tasks.flows import Answerer, ContextFullError, TaskFlow, Watch, answer, unwatched
from llamarail._tasks.request import LongPromptError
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
    return _predictor(runtime, output, options, unwatched).answer


def extractor(runtime: Runtime, output: object, options: Options, watch: Watch) -> Extract:
    read: Callable[[DocumentChat], TaskFlow[Completion[Any]]]
    if options.get("learned") is not None:
        read = _predictor(runtime, output, options, watch).extract
    else:
        settings = runtime.task(output, options | {"examples": ()}).settings
        settings = replace(settings, examples=options.get("examples", ()))
        read = partial(extract, Questionnaire(as_compiled(output), settings), watch)

    def flow(prompt: Prompt, document: Pages | str | None) -> TaskFlow[Completion[Any]]:
        chat = DocumentChat.of(prompt, document)
        if chat.document.scans and (remedy := runtime.why_blind()):
            raise NoVisionError(f"{chat.document.why_unread}, and {remedy}")
        return (yield from read(chat))

    return flow


def row_answerer(
    runtime: Runtime, constraint: Compiled[Any], options: Options, watch: Watch
) -> Extract:
    """For the rows of a file. A document is extracted, and so is a text that does not fit."""
    examples = list(map(with_text, options.get("examples") or ()))
    options = options | {"examples": examples}
    whole = answerer(runtime, constraint, options)
    in_passages = cache(lambda: extractor(runtime, constraint, options, watch))
    has_long_example = any(len(last_user_text(read_messages(it))) > WHOLE for it, _ in examples)

    def flow(prompt: Prompt, source: Pages | str | None) -> TaskFlow[Completion[Any]]:
        if not isinstance(source, Pages):
            try:
                return (yield from whole(prompt, source if constraint.needs_source else None))
            except (LongPromptError, ContextFullError, LimitError):
                text = source or last_user_text(read_messages(prompt))
                if len(text) <= FOR_LISTS and not has_long_example:
                    raise
        return (yield from in_passages()(prompt, source))

    return flow


def _predictor(runtime: Runtime, output: object, options: Options, watch: Watch) -> "Predictor":
    from llamarail._learning.answering import Predictor
    from llamarail._learning.learned import check_learned_for, with_held_options

    settings = runtime.task(output, with_held_options(options)).settings
    constraint = as_compiled(output).in_locale(settings.locale)
    check_learned_for(options["learned"], constraint, runtime.identity())
    return Predictor(options["learned"], constraint, settings, watch)
