"""`evaluate` and `learn`, and the flags that teach a task: --learned and --examples."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from llamarail._backends.base import runtime_of
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.labels import read_examples, read_labelled
from llamarail._cli.console import Exit, UsageError, progress_bar
from llamarail._cli.constraints import load_constraint
from llamarail._cli.files import check_inputs, check_replaceable, open_input
from llamarail._cli.models import generation_options, open_model
from llamarail._compiled import Compiled
from llamarail._constraint import as_compiled
from llamarail._files import FileError, reporting
from llamarail._grounding.source import checked_locale
from llamarail._learning.evaluating import evaluate
from llamarail._learning.learned import (
    FIRST_BYTES,
    Learned,
    check_learned_for,
    contents_of,
    parse_contents,
    with_held_options,
)
from llamarail._learning.rows import LabelError, checked
from llamarail._tasks.flows import Watch
from llamarail._tasks.settings import Options

_DEFAULT_MAX_ERROR = 0.1
# The flags that make a row's prompt. A learned task holds them, so they need not be given again.
_HELD_FLAGS = ("prompt", "prompt_field", "source_field", "system")


def run_evaluate(arguments: Namespace) -> Exit:
    check_inputs(arguments, arguments.input, arguments.examples)
    constraint, options = task_of(arguments, as_compiled(load_constraint(arguments).constraint))
    with open_input(arguments.input, arguments.encoding, code_pages=True) as file:
        rows = read_labelled(file, arguments, constraint)
    with open_model(arguments) as model:
        print(evaluate(runtime_of(model), rows, constraint, options, _watch(arguments)))
    return Exit.OK


def run_learn(arguments: Namespace) -> Exit:
    from llamarail._learning.learning import learn  # Its extra may not be installed.

    check_inputs(arguments, arguments.input)
    constraint = as_compiled(load_constraint(arguments).constraint)
    check_replaceable(arguments.output, FIRST_BYTES, "a learned task")
    options, max_error = generation_options(arguments), arguments.max_error
    flags = {name: vars(arguments)[name] for name in _HELD_FLAGS}
    with open_input(arguments.input, arguments.encoding, code_pages=True) as file:
        earlier = None
        if file.stream.read(len(FIRST_BYTES)) == FIRST_BYTES:
            earlier = parse_contents(FIRST_BYTES + file.stream.read(), file.name)
            if any(flags.values()):
                raise UsageError(f"{file.name} holds whole prompts, so no flag can change them")
            options, flags = earlier.with_options(options), earlier.flags
            max_error = max_error or earlier.max_error
        constraint = constraint.in_locale(checked_locale(options.get("locale")))
        try:
            rows = (
                checked(earlier.rows, constraint)
                if earlier
                else read_labelled(file, arguments, constraint)
            )
        except LabelError as error:
            raise FileError(f"{file.name}: {error}") from None
    with open_model(arguments) as model:
        max_error = max_error or _DEFAULT_MAX_ERROR
        learned = learn(runtime_of(model), rows, constraint, max_error, options, _watch(arguments))
    Learned(replace(contents_of(learned), flags=flags)).save(arguments.output)
    print(learned.report)
    return Exit.OK


def task_of(arguments: Namespace, constraint: Compiled[Any]) -> tuple[Compiled[Any], Options]:
    """The constraint in its locale, and the options with --learned or --examples among them.

    Both are checked with no model. The flags that a learned task holds are filled in.
    """
    options = held = generation_options(arguments)
    if arguments.learned is not None:
        if arguments.examples is not None:
            raise UsageError(
                "a learned task chooses its own examples, so --examples cannot join it"
            )
        with reporting(arguments.learned):
            options["learned"] = learned = Learned.load(arguments.learned)
        check_learned_for(learned, constraint, None)
        held = with_held_options(options)
        if flags := contents_of(learned).flags:
            _take_flags(arguments, flags)
    constraint = constraint.in_locale(checked_locale(held.get("locale")))
    if arguments.examples is not None:
        options["examples"] = read_examples(arguments, constraint)
    return constraint, options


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


def _watch(arguments: Namespace) -> Watch:
    def watch(outcomes: Iterable[Any], activity: str, count: int) -> Iterable[Any]:
        with progress_bar(0, count, quiet=arguments.quiet) as bar:
            bar.set_description(activity)
            for outcome in outcomes:
                yield outcome
                bar.update()

    return watch
