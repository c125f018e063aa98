"""One function for each command. Each imports its own needs, so `export` loads no back end."""

import json
import os
import sys
from argparse import Namespace
from typing import IO

from llamarail._cli.console import Exit, UsageError, say
from llamarail._cli.constraints import load_constraint
from llamarail._cli.files.reading import STANDARD_INPUT, read_text
from llamarail._errors import OutputError
from llamarail._files import is_same_file, write_text


def export(arguments: Namespace) -> Exit:
    constraint = load_constraint(arguments).constraint
    _check_output(arguments.output, _check_inputs(arguments))
    if arguments.format == "gbnf":
        text = constraint.to_gbnf()
    else:
        text = json.dumps(constraint.to_ollama_format(), indent=2, ensure_ascii=False) + "\n"
    if arguments.output in (None, "-"):
        sys.stdout.write(text)
    else:
        write_text(arguments.output, text)
    return Exit.OK


def check(arguments: Namespace) -> Exit:
    text = arguments.text
    path = None
    if text is None:
        path = STANDARD_INPUT if arguments.file is None else arguments.file
        if arguments.file is None and sys.stdin and sys.stdin.isatty():
            raise UsageError("give the TEXT to check, or --file, or pipe the text in")
    _check_inputs(arguments, path)
    loaded = load_constraint(arguments)
    constraint = loaded.constraint
    if path is not None:
        text = read_text(path, exact=True)
        # Editors and `echo` add a last line break, which counts only where it is wanted.
        if not constraint.matches(text):
            text = _without_last_line_break(text)
    if mismatch := loaded.compiled.mismatch(text):
        print(f"no match: {mismatch}{_line_and_column(text, mismatch.position)}")
        return Exit.FAILED
    try:
        constraint.parse(text)
    except OutputError as error:
        print(f"no match: {error}")
        return Exit.FAILED
    print("matches")
    return Exit.OK


def generate(arguments: Namespace) -> Exit:
    from llamarail._cli.models import generation_options, open_model, with_system

    options = generation_options(arguments)
    chat = with_system(_prompt(arguments), arguments.system)
    constraint = load_constraint(arguments).constraint
    shown = ""
    with open_model(arguments) as model:
        try:
            for partial in model.stream(chat, constraint, **options):
                if arguments.stream:
                    print(partial.delta, end="", flush=True)
                    shown = partial.text
        except BaseException:
            if shown:  # The message about it needs a line of its own.
                print(flush=True)
            raise
    print("" if arguments.stream else partial.text, flush=True)
    if partial.reasoning:
        say(f"thoughts: {partial.reasoning}")
    return Exit.OK


def explain(arguments: Namespace) -> Exit:
    from llamarail._cli.explain import print_steps
    from llamarail._cli.models import generation_options, open_in_process, with_system

    if arguments.server is not None or arguments.engine == "gbnf":
        raise UsageError("explain shows the masks, so it takes neither --server nor --engine gbnf")
    options = generation_options(arguments)
    chat = with_system(_prompt(arguments), arguments.system)
    constraint = load_constraint(arguments).constraint
    with open_in_process(arguments) as model:
        from llamarail._backends.base import runtime_of
        from llamarail._backends.llama.backend import LlamaRuntime

        runtime = runtime_of(model)
        assert isinstance(runtime, LlamaRuntime)
        print_steps(runtime.explain(runtime.task(constraint, options).request(chat)))
    return Exit.OK


def batch(arguments: Namespace) -> Exit:
    from llamarail._cli.batch.job import Job

    inputs = _check_inputs(arguments, arguments.input, arguments.reuse, arguments.examples)
    inputs += [
        os.path.expanduser(it)
        for it in (arguments.model, arguments.mmproj, arguments.learned)
        if it
    ]
    loaded = load_constraint(arguments)
    _check_output(output := arguments.output, inputs)
    taken = [_place(output, sys.stdout)]
    for flag in ("table", "review"):
        if (path := vars(arguments)[flag]) is not None:
            if path == "-" or any(is_same_file(other, path) for other in taken):
                raise UsageError(f"--{flag} needs a file of its own, beside the other outputs")
            _check_output(path, inputs)
            taken.append(path)
    if output and output.lower().endswith((".csv", ".tsv", ".xlsx")):
        say(f"warning: {output} will hold JSON Lines; for a spreadsheet, use --table")
    return Job(arguments, loaded).run()


def evaluate(arguments: Namespace) -> Exit:
    from llamarail._cli.learning import run_evaluate

    _check_inputs(arguments, arguments.input, arguments.examples)
    return run_evaluate(arguments, load_constraint(arguments).compiled)


def learn(arguments: Namespace) -> Exit:
    from llamarail._cli.learning import run_learn

    _check_inputs(arguments, arguments.input)
    return run_learn(arguments, load_constraint(arguments).compiled)


def serve(arguments: Namespace) -> Exit:
    from llamarail._cli.serve import run_server

    return run_server(arguments)


def warmup(arguments: Namespace) -> Exit:
    from llamarail._backends.llama.warmup import compile_all

    print(f"the kernels are ready in {compile_all()}")
    return Exit.OK


def _prompt(arguments: Namespace) -> str:
    prompt: str = arguments.prompt
    if prompt != STANDARD_INPUT:
        return prompt
    _check_inputs(arguments, STANDARD_INPUT)
    return _without_last_line_break(read_text(STANDARD_INPUT))


def _check_inputs(arguments: Namespace, *others: str | None) -> list[str]:
    """The files that a command reads, of which only one can be standard input."""
    given = (arguments.schema, arguments.gbnf, arguments.lark, *others)
    paths = [path for path in given if path is not None]
    if paths.count(STANDARD_INPUT) > 1:
        raise UsageError("only one of the inputs can come from standard input")
    return paths


def _check_output(output: str | None, inputs: list[str]) -> None:
    """Call this once the constraint is loaded, since the modules of a --type are inputs too."""
    if output == "":
        raise UsageError("the name of the output file is empty")
    modules = [getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values())]
    places = [_place(path, sys.stdin) for path in (*inputs, *modules) if isinstance(path, str)]
    written = _place(output, sys.stdout)
    if os.path.isfile(written) and any(is_same_file(place, written) for place in places):
        name = output if isinstance(written, str) else "standard output"
        raise UsageError(f"{name} is both an input and the output")


def _place(path: str | None, stream: IO[str] | None) -> str | int:
    """A path, or for "-" the stream's descriptor, which the shell may have opened on a file."""
    if path is not None and path != "-":
        return path
    try:
        return stream.fileno() if stream else os.devnull
    except OSError:
        return os.devnull


def _without_last_line_break(text: str) -> str:
    return text[:-1].removesuffix("\r") if text.endswith("\n") else text


def _line_and_column(text: str, position: int) -> str:
    if "\n" not in text:
        return ""
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f" (line {line}, column {column})"
