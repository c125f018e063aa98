"""The constraint that a command line names, and the commands that need nothing else."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

from llamarail._cli.console import Exit, UsageError, checking_arguments, say
from llamarail._cli.exact_json import parse_json
from llamarail._cli.files import (
    STANDARD_INPUT,
    check_inputs,
    check_output,
    display_name,
    read_text,
    without_last_line_break,
)
from llamarail._constraint import (
    Constraint,
    as_compiled,
    choice,
    gbnf,
    json_schema,
    lark,
    regex,
    typed,
)
from llamarail._errors import ConstraintError, OutputError
from llamarail._files import write_text

# Spelled out, so that a batch's stamp cannot change if the library's defaults do.
_JSON_DEFAULTS = {"whitespace": "spaced", "extra_keys": False, "strict": True}


class LoadedConstraint(NamedTuple):
    constraint: Constraint[Any]
    # What the user wrote to get it, as JSON data for a batch's stamps. Its form must never change.
    identity: Callable[[], list[Any]]


def run_export(arguments: Namespace) -> Exit:
    constraint = load_constraint(arguments).constraint
    check_output(arguments.output, check_inputs(arguments))
    if arguments.format == "gbnf":
        text = constraint.to_gbnf()
    else:
        text = json.dumps(constraint.to_ollama_format(), indent=2, ensure_ascii=False) + "\n"
    if arguments.output in (None, "-"):
        sys.stdout.write(text)
    else:
        write_text(arguments.output, text)
    return Exit.OK


def run_check(arguments: Namespace) -> Exit:
    text, path = arguments.text, arguments.file
    if text is None and path is None:
        if sys.stdin and sys.stdin.isatty():
            raise UsageError("give the TEXT to check, or --file, or pipe the text in")
        path = STANDARD_INPUT
    check_inputs(arguments, path)
    constraint = load_constraint(arguments).constraint
    if path is not None:
        text = read_text(path, exact=True)
        # Editors and `echo` add a last line break, which counts only where it is wanted.
        if not constraint.matches(text):
            text = without_last_line_break(text)
    if mismatch := as_compiled(constraint).mismatch(text):
        print(f"no match: {mismatch}{_line_and_column(text, mismatch.position)}")
        return Exit.FAILED
    try:
        constraint.parse(text)
    except OutputError as error:
        print(f"no match: {error}")
        return Exit.FAILED
    print("matches")
    return Exit.OK


def load_constraint(arguments: Namespace) -> LoadedConstraint:
    given = {name: value for name in _JSON_DEFAULTS if (value := vars(arguments)[name]) is not None}
    if arguments.key_order == "any":  # The default is left out, as it is in stored stamps.
        given["key_order"] = "any"
    with checking_arguments():
        if arguments.schema is not None:
            return _schema(arguments.schema, _JSON_DEFAULTS | given)
        if arguments.type is not None:
            return _type(arguments.type, _JSON_DEFAULTS | given)
        if given or arguments.key_order:
            raise UsageError(
                "--whitespace, --key-order, --extra-keys and --no-strict need --schema or --type"
            )
        for syntax in ("gbnf", "lark"):
            if (path := vars(arguments)[syntax]) is not None:
                return _grammar(path, syntax)
        return _regex(arguments.regex) if arguments.choice is None else _choice(arguments.choice)


def _regex(pattern: str) -> LoadedConstraint:
    return LoadedConstraint(regex(pattern), lambda: ["regex", pattern])


def _choice(options: list[str]) -> LoadedConstraint:
    if len(options) == 1:
        say(f"warning: {options[0]!r} is the only option; repeat --choice to give more")
    return LoadedConstraint(choice(options), lambda: ["choice", sorted(set(options))])


def _grammar(path: str, syntax: str) -> LoadedConstraint:
    text = read_text(path)
    with _naming(display_name(path)):
        constraint = lark(text) if syntax == "lark" else gbnf(text)
    return LoadedConstraint(constraint, lambda: [syntax, text.strip()])


def _schema(path: str, options: dict[str, Any]) -> LoadedConstraint:
    document = parse_json(read_text(path), display_name(path))
    with _naming(display_name(path)):
        if not isinstance(document, dict | bool):
            raise ConstraintError("a JSON Schema is an object, true or false")
        constraint = json_schema(document, **options)
    return LoadedConstraint(constraint, lambda: ["schema", document, options])


def _type(reference: str, options: dict[str, Any]) -> LoadedConstraint:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

    annotation = _import_type(reference)
    # This comes before `typed`, which also runs the type's schema hooks. A hook with side effects
    # would otherwise change the stamp.
    schema: Any
    try:
        schema = TypeAdapter(annotation).json_schema()
    except PydanticUserError:
        schema = reference
    except Exception as error:  # A hook may raise anything, which matters only to a stamp.
        schema = error

    def identity() -> list[Any]:
        if isinstance(schema, Exception):
            raise schema
        return ["type", schema, options]

    with _naming(reference):
        try:
            constraint = typed(annotation, **options)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise ConstraintError(error.message.partition("\n")[0]) from error
    return LoadedConstraint(constraint, identity)


def _import_type(reference: str) -> Any:
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        raise UsageError(f"--type takes MODULE:NAME, such as models:Invoice, not {reference!r}")
    folder = ""
    if module_name.endswith(".py"):
        folder, module_name = os.path.split(module_name.removesuffix(".py"))
    folder = os.path.abspath(folder)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            module = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {module_name}: {type(error).__name__}: {error}") from error
    finally:
        # From here on, the user's files must not stand in for modules that llamarail loads.
        sys.path.remove(folder)
        sys.path.append(folder)
    try:
        annotation = reduce(getattr, name.split("."), module)
    except AttributeError:
        place = getattr(module, "__file__", None) or module_name
        raise UsageError(f"{place} defines no {name!r}") from None
    if isinstance(annotation, Constraint | str | dict | list):
        raise UsageError(f"{reference} is a {type(annotation).__name__}, not a type")
    return annotation


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise ConstraintError(f"{name}: {error}") from error


def _line_and_column(text: str, position: int) -> str:
    if "\n" not in text:
        return ""
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f" (line {line}, column {column})"
