"""`llamarail evaluate` and `llamarail learn`, and the `--learned` flag."""

import os
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from llamarail._backends.base import runtime_of
from llamarail._cli.batch.examples import Answers, read_examples
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Layout
from llamarail._cli.batch.spans import quotable_text
from llamarail._cli.console import Exit, UsageError, counted, progress_bar, say
from llamarail._cli.files.reading import InputFile, open_input
from llamarail._cli.models import generation_options, open_model, with_system
from llamarail._compiled import Compiled
from llamarail._documents.passages import FOR_LISTS
from llamarail._files import FileError, check_writable, reporting
from llamarail._grounding.source import checked_locale
from llamarail._learning.evaluating import evaluate
from llamarail._learning.learned import (
    FIRST_BYTES,
    Contents,
    Learned,
    check_learned_for,
    contents_of,
    parse_contents,
    with_held_options,
)
from llamarail._learning.rows import (
    LabelError,
    Row,
    checked,
    checked_row,
    labelled,
    warn_of_unreachable,
)
from llamarail._tasks.flows import Watch
from llamarail._tasks.settings import Options

DEFAULT_MAX_ERROR = 0.1
# The flags that make a row's prompt. A learned task holds them, so they need not be given again.
_HELD_FLAGS = ("prompt", "prompt_field", "source_field", "system")
_TAKEN_AS_EMPTY = "took {} with no label as empty answers; remove any that are only unlabelled"


def run_evaluate(arguments: Namespace, constraint: Compiled[Any]) -> Exit:
    options = generation_options(arguments) | learned_option(arguments, constraint)
    held = with_held_options(options) if "learned" in options else options
    constraint = constraint.in_locale(checked_locale(held.get("locale")))
    if arguments.examples is not None:
        with open_input(arguments.examples, arguments.encoding, code_pages=True) as file:
            layout = Layout(quoting=arguments.quoting)
            options["examples"] = read_examples(file, layout, _fields(arguments), constraint)
    with open_input(arguments.input, arguments.encoding, code_pages=True) as file:
        rows = _labelled_rows(file, arguments, constraint)
    with open_model(arguments) as model:
        print(evaluate(runtime_of(model), rows, constraint, options, _watch(arguments)))
    return Exit.OK


def run_learn(arguments: Namespace, constraint: Compiled[Any]) -> Exit:
    from llamarail._learning.learning import learn  # Its extra may not be installed.

    _check_replaceable(arguments.output)
    options, max_error = generation_options(arguments), arguments.max_error
    flags = {name: vars(arguments)[name] for name in _HELD_FLAGS}
    with open_input(arguments.input, arguments.encoding, code_pages=True) as file:
        if earlier := _learned_in(file):
            if any(flags.values()):
                raise UsageError(f"{file.name} holds whole prompts, so no flag can change them")
            options, flags = earlier.with_options(options), earlier.flags
            max_error = max_error or earlier.max_error
        constraint = constraint.in_locale(checked_locale(options.get("locale")))
        if earlier:
            rows = _rows_of(earlier, constraint, file.name)
        else:
            rows = _labelled_rows(file, arguments, constraint)
    with open_model(arguments) as model:
        watch = _watch(arguments)
        learned = learn(
            runtime_of(model), rows, constraint, max_error or DEFAULT_MAX_ERROR, options, watch
        )
    Learned(replace(contents_of(learned), flags=flags)).save(arguments.output)
    print(learned.report)
    return Exit.OK


def learned_option(arguments: Namespace, constraint: Compiled[Any]) -> Options:
    """Load --learned, check it with no model, and fill in the flags that it holds."""
    if arguments.learned is None:
        return {}
    if arguments.examples is not None:
        raise UsageError("a learned task chooses its own examples, so --examples cannot join it")
    with reporting(arguments.learned):
        learned = Learned.load(arguments.learned)
    check_learned_for(learned, constraint, None)
    with_held_options(generation_options(arguments) | {"learned": learned})
    if flags := contents_of(learned).flags:
        _take_flags(arguments, flags)
    return {"learned": learned}


def _take_flags(arguments: Namespace, held: dict[str, str | None]) -> None:
    """The columns may have other names now, but the words round them must be the same."""
    if arguments.prompt is None and arguments.prompt_field is None:
        arguments.prompt, arguments.prompt_field = held["prompt"], held["prompt_field"]
    arguments.source_field = arguments.source_field or held["source_field"]
    arguments.system = held["system"] if arguments.system is None else arguments.system
    for flag, is_same in (
        ("prompt", Fields(arguments.prompt).wording == Fields(held["prompt"]).wording),
        ("system", arguments.system == held["system"]),
    ):
        if not is_same:
            earlier = f"no --{flag}" if held[flag] is None else f"--{flag} {held[flag]!r:.80}"
            raise UsageError(f"{arguments.learned} was learned with {earlier}; keep to that")


def _fields(arguments: Namespace) -> Fields:
    names = arguments.prompt_field, None, arguments.source_field, arguments.label_field
    return Fields(arguments.prompt, *names, arguments.image_field)


def _labelled_rows(file: InputFile, arguments: Namespace, constraint: Compiled[Any]) -> list[Row]:
    """A row with no label is skipped, unless no label is a possible answer."""
    layout = Layout(arguments.input_format, arguments.quoting, arguments.sheet)
    answers = Answers(file, layout, _fields(arguments), constraint)
    rows, skipped, empty = [], [], []
    for row in answers.rows():
        prompt = with_system(row.prompt, arguments.system)
        # Of a long row, the cells are read in passages, and the words round them shown with each.
        is_needed = constraint.needs_source or len(quotable_text(row) or "") > FOR_LISTS
        source = quotable_text(row) if is_needed else None
        try:
            with answers.naming(row):
                (given,) = labelled([((prompt, answers.of(row)), source)])
                usable = checked_row(given, row.number - 1, constraint)
                rows.append(replace(usable, is_document=row.document is not None))
        except FileError as error:
            if not answers.is_blank(row):
                raise
            skipped.append(row.line)
            refusal = error
        else:
            empty += [row.line] * answers.is_blank(row)
    if not rows:
        raise FileError(f"{refusal}; no row has a label, so name its column with --label-field")
    for lines, remark in (skipped, "skipped {} with no label"), (empty, _TAKEN_AS_EMPTY):
        if lines:
            place = f"{answers.name}, line {lines[0]}"
            say(f"warning: {place}: {remark.format(counted(len(lines), 'row'))}")
    warn_of_unreachable(rows)
    return rows


def _learned_in(file: InputFile) -> Contents | None:
    file.stream.seek(0)
    if file.stream.read(len(FIRST_BYTES)) != FIRST_BYTES:
        return None
    return parse_contents(FIRST_BYTES + file.stream.read(), file.name)


def _rows_of(earlier: Contents, constraint: Compiled[Any], name: str) -> list[Row]:
    try:
        return checked(earlier.rows, constraint)
    except LabelError as error:
        raise FileError(f"{name}: {error}") from None


def _check_replaceable(path: str) -> None:
    check_writable(path)
    if os.path.isfile(path) and os.path.getsize(path):
        with reporting(path), open(path, "rb") as file:
            if file.read(len(FIRST_BYTES)) != FIRST_BYTES:
                raise FileError(
                    f"{path} is not a learned task, so it is kept; give -o another name"
                )


def _watch(arguments: Namespace) -> Watch:
    def watch(outcomes: Iterable[Any], activity: str, count: int) -> Iterable[Any]:
        with progress_bar(0, count, quiet=arguments.quiet) as bar:
            bar.set_description(activity)
            for outcome in outcomes:
                yield outcome
                bar.update()

    return watch
