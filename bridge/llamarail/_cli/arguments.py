"""The command line's grammar."""

import argparse
import os
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import NoReturn

from llamarail._cli.console import UsageError

# Their values often start with a hyphen, as -?[0-9]+ does, which argparse takes for a flag.
_FLAGS_WITH_FREE_TEXT = ("--regex", "--choice", "--system", "--thinking-end", "--prompt")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Once(argparse.Action):
    """Stores a value. Left to itself, argparse would drop the first of two without a word."""

    def __call__(self, _: object, space: argparse.Namespace, value: object, *__: object) -> None:
        if getattr(space, self.dest) is not None:
            raise argparse.ArgumentError(self, "it is given twice")
        setattr(space, self.dest, value)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    words = iter(argv)
    joined = []
    for word in words:
        value = next(words, None) if word in _FLAGS_WITH_FREE_TEXT else None
        joined.append(word if value is None else f"{word}={value}")
        if word == "--":
            joined += words
    parser = build_parser()
    arguments, unknown = parser.parse_known_args(joined)
    if unknown:
        hint = "; give each option a --choice of its own" if vars(arguments).get("choice") else ""
        raise UsageError(
            f"unrecognized arguments: {' '.join(unknown)}{hint} "
            f"(see llamarail {arguments.command} --help)"
        )
    return arguments


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="llamarail",
        description="Make local models write only what a regex, type, schema or grammar allows.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"llamarail {version('llamarail')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(usage: str, module: str, summary: str) -> ArgumentParser:
        """`module` has the command's function, such as `run_export`."""
        child = commands.add_parser(
            usage.split()[0],
            help=summary,
            description=summary,
            usage=f"llamarail {usage} [options]",
            allow_abbrev=False,
        )
        child.set_defaults(module=module)
        if "CONSTRAINT" in usage:
            _add_constraint(child)
        return child

    summary = "Write a constraint as GBNF or as Ollama's format."
    add = command("export CONSTRAINT", "constraints", summary).add_argument
    add("--format", choices=("gbnf", "ollama"), default="gbnf", help="default: gbnf")
    add("-o", "--output", metavar="FILE", help="default: standard output")

    summary = "Say whether a text matches, and if not, where it fails."
    check = command("check [TEXT] CONSTRAINT", "constraints", summary)
    add = check.add_mutually_exclusive_group().add_argument
    add("text", nargs="?", type=_text, metavar="TEXT", help="default: standard input")
    add("--file", metavar="FILE", help="read the text from a file")

    summary = "Generate one text that matches."
    generate = command("generate PROMPT CONSTRAINT MODEL", "generating", summary)
    generate.add_argument("--stream", action="store_true", help="print the text as it is written")
    summary = "Show a generation token by token."
    explain = command("explain PROMPT CONSTRAINT MODEL", "generating", summary)
    for add in (generate.add_argument, explain.add_argument):
        add("prompt", type=_text, metavar="PROMPT", help="- reads standard input")
        add("--image", dest="images", action="append", metavar="FILE", help="repeat it for each")

    summary = "Run prompts, a table or a folder of documents."
    batch = command("batch INPUT CONSTRAINT MODEL", "batch.job", summary)
    summary = "Score the answers to labelled rows."
    evaluate = command("evaluate INPUT CONSTRAINT MODEL", "learning", summary)
    summary = "Learn a task from labelled rows, for batch --learned."
    learn = command("learn INPUT CONSTRAINT MODEL -o FILE", "learning", summary)
    for child in (batch, evaluate, learn):
        _add_rows(child)
    for add in (evaluate.add_argument, learn.add_argument):
        add("--label-field", type=_text, metavar="KEY", help="default: value, or one for each key")
        add("--parallel", type=_at_least(1), metavar="N", help="rows at once")
    for add in (batch.add_argument, evaluate.add_argument):
        add("--examples", action=_Once, metavar="FILE", help="rows like the input's, with answers")
        add("--learned", action=_Once, metavar="FILE", help="what llamarail learn wrote")
    _add_batch(batch)
    add = learn.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="it will hold the rows' text")
    add("--max-error", type=share, metavar="SHARE", help="among rows not flagged; default: 0.1")

    for child in (generate, explain, batch, evaluate, learn):
        _add_model(child, key_help="for --server; default: LLAMA_API_KEY")
        _add_generation(child, "generation options")
        child.add_argument("--system", type=_text, metavar="TEXT", help="a system message")

    serve = command("serve MODEL", "serve", "Serve OpenAI's API, with every constraint enforced.")
    _add_serve(serve)
    _add_model(serve, key_help="what clients must send; default: LLAMARAIL_API_KEY")
    _add_generation(serve, "generation options (defaults, which a request may override)")

    command("warmup", "generating", "Compile the Numba kernels now, as in an image build.")
    return parser


def _add_constraint(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("constraint (one of)")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    once = partial(add, action=_Once)
    once("--regex", type=_text, metavar="PATTERN", help="a Python regular expression")
    add("--choice", type=_text, action="append", metavar="TEXT", help="repeat it for each option")
    once("--schema", metavar="FILE", help="a JSON Schema, bare or in an OpenAI envelope")
    once("--type", metavar="MODULE:NAME", help="a Pydantic model or another Python type")
    once("--gbnf", metavar="FILE", help="a llama.cpp grammar")
    once("--lark", metavar="FILE", help="a Lark grammar")

    add = parser.add_argument_group("JSON options, for --schema and --type").add_argument
    add("--whitespace", choices=("spaced", "compact", "flexible"), help="default: spaced")
    add("--key-order", choices=("declared", "any"), help="default: declared")
    add("--extra-keys", action="store_const", const=True, help="allow keys that are not declared")
    add(
        "--no-strict",
        dest="strict",
        action="store_const",
        const=False,
        help="check what cannot be enforced on the finished value",
    )


def _add_model(parser: ArgumentParser, key_help: str) -> None:
    group = parser.add_argument_group("model (one of)")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--model", metavar="FILE", help="a GGUF file or hf:OWNER/REPO, run in this process")
    add("--server", metavar="URL", help="a llama-server")
    add("--ollama", metavar="NAME", help="a model of the Ollama at OLLAMA_HOST")

    add = parser.add_argument_group("model options").add_argument
    add("--context", type=_at_least(1), metavar="N", help="the context size, in tokens")
    add("--threads", type=_at_least(1), metavar="N", help="CPU threads; default: the usable cores")
    add(
        "--gpu-layers",
        type=_at_least(-1),
        metavar="N",
        help="layers on the GPU; default: all that fit",
    )
    add("--engine", choices=("masks", "gbnf"), help="how --model is constrained; default: masks")
    add("--mmproj", metavar="FILE", help="the projector with which --model sees images")
    add("--api-key", metavar="KEY", help=key_help)
    add("--timeout", type=float, metavar="SECONDS", help="a server's longest silence; default: 600")


def _add_generation(parser: ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--instruction", type=_text, metavar="TEXT", help="shown before the prompt, never quoted")
    add("--locale", metavar="NAME", help="how the text spells dates and numbers, such as en_GB")
    add("--max-tokens", type=int, metavar="N", help="default: the room left in the context")
    add("--on-limit", choices=("raise", "close"), help="close steers to an ending; needs --model")
    add("--temperature", type=float, metavar="T", help="default: 0")
    add("--top-k", type=int, metavar="K", help="default: 40")
    add("--top-p", type=float, metavar="P", help="default: 0.95")
    add("--min-p", type=float, metavar="P", help="default: 0.05")
    add("--repeat-penalty", type=float, metavar="X", help="default: 1")
    add("--seed", type=int, metavar="N", help="default: a random one")
    add(
        "--no-describe",
        dest="describe",
        action="store_const",
        const=False,
        help="do not describe the constraint in the prompt",
    )
    add("--thinking", action="store_const", const=True, help="let the model think first")
    add("--thinking-budget", type=int, metavar="N", help="think for at most N tokens")
    add("--thinking-end", type=_text, metavar="MARKER", help="default: the model's own")


def _add_rows(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="a table, JSON Lines, lines, - or for batch a folder")
    add("--input-format", choices=("jsonl", "text", "csv"), help="default: judged from the file")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252; default: detected")
    add("--quoting", choices=("standard", "none"), help="whether quotes enclose a table's cells")
    add("--sheet", type=_text, metavar="NAME", help="of a workbook; default: by its columns")
    add_prompt = parser.add_mutually_exclusive_group().add_argument
    add_prompt(
        "--prompt",
        type=_text,
        action=_Once,
        metavar="TEXT",
        help='a prompt to fill from columns or keys, as in "Classify: {Subject} {Body}"',
    )
    add_prompt("--prompt-field", type=_text, metavar="KEY", help="default: prompt, or messages")
    add("--source-field", type=_text, metavar="KEY", help="what quotes copy; default: the row")
    add("--image-field", type=_text, metavar="KEY", help="holds the path of a row's picture")
    add("-q", "--quiet", action="store_true", help="show no progress bar and no summary")


def _add_batch(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="resumed if it exists; default: standard output")
    add("--table", action=_Once, metavar="FILE", help="also write the results as CSV or .xlsx")
    add("--review", action=_Once, metavar="FILE", help="also write a page to check them in")
    add("--id-field", type=_text, metavar="KEY", help="default: id, or the row's number")
    add(
        "--parallel",
        type=_at_least(1),
        metavar="N",
        help="rows at once; default: 8, llama-server's slots, or 4 for Ollama",
    )
    add("--retries", type=_at_least(0), default=8, metavar="N", help="of a server; default: 8")
    add("--reuse", metavar="FILE", help="copy the good rows of an earlier output")


def _add_serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on; default: 127.0.0.1")
    add("--port", type=_at_least(0, 65535), default=8000, metavar="N", help="default: 8000")
    add("--allow-no-key", action="store_true", help="serve a wider --host with no API key")
    add("--name", type=_text, metavar="NAME", help="the model's id; default: its own name")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a name that clients reach this machine by; repeat it for each",
    )
    add("--parallel", type=_at_least(1), metavar="N", help="requests in one step; default: 8")
    add("--max-queue", type=_at_least(1), default=128, metavar="N", help="default: 128 requests")
    add("--max-body", type=_at_least(1), metavar="BYTES", help="default: 2 MiB; 32 with vision")


def _text(word: str) -> str:
    """An argument as text. Python keeps bytes that the locale cannot decode as surrogates."""
    try:
        word.encode()
    except UnicodeError:
        try:
            return os.fsencode(word).decode()
        except UnicodeError:
            raise argparse.ArgumentTypeError("the text is not valid UTF-8") from None
    return word


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of a text encoding") from None
    return name


def share(word: str) -> float:
    if not 0 < float(word) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, as 0.05, not {word}")
    return float(word)


def _at_least(minimum: int, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(word: str) -> int:
        if not minimum <= int(word) <= maximum:
            raise argparse.ArgumentTypeError(f"must be from {minimum} to {maximum}, not {word}")
        return int(word)

    return integer
