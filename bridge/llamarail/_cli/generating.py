"""`generate` and `explain`, which answer one prompt, and `warmup`, which readies their kernels."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable

from llamarail._backends.base import runtime_of
from llamarail._chat.messages import Message
from llamarail._cli.console import Exit, UsageError, counted, printable, say
from llamarail._cli.constraints import load_constraint
from llamarail._cli.files import STANDARD_INPUT, check_inputs, read_text, without_last_line_break
from llamarail._cli.models import generation_options, open_in_process, open_model, with_system
from llamarail._decode.sequence import Step

_LINE = "{:>5}  {:<20}  {:>7}  {:>11}  {}"


def run_generate(arguments: Namespace) -> Exit:
    options, chat = generation_options(arguments), _chat(arguments)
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


def run_explain(arguments: Namespace) -> Exit:
    if arguments.server is not None or arguments.engine == "gbnf":
        raise UsageError("explain shows the masks, so it takes neither --server nor --engine gbnf")
    options, chat = generation_options(arguments), _chat(arguments)
    constraint = load_constraint(arguments).constraint
    with open_in_process(arguments) as model:
        from llamarail._backends.llama.backend import LlamaRuntime

        runtime = runtime_of(model)
        assert isinstance(runtime, LlamaRuntime)
        _print_steps(runtime.explain(runtime.task(constraint, options).request(chat)))
    return Exit.OK


def run_warmup(arguments: Namespace) -> Exit:
    from llamarail._backends.llama.warmup import compile_all

    print(f"the kernels are ready in {compile_all()}")
    return Exit.OK


def _chat(arguments: Namespace) -> list[Message]:
    prompt = arguments.prompt
    if prompt == STANDARD_INPUT:
        check_inputs(arguments, STANDARD_INPUT)
        prompt = without_last_line_break(read_text(STANDARD_INPUT))
    return with_system(prompt, arguments.system)


def _print_steps(steps: Iterable[Step]) -> None:
    """Print each step as it comes, then the text and the totals, even if the generation fails."""
    answer = bytearray()
    totals: Counter[str] = Counter()
    try:
        for number, step in enumerate(steps, 1):
            if number == 1:
                print(_LINE.format("step", "token", "allowed", "probability", "note"))
            figures = f"{step.allowed:,}", f"{step.probability:.3f}"
            line = _LINE.format(number, _spell(step.piece), *figures, _note(step))
            print(line.rstrip(), flush=True)
            answer += b"" if step.is_thought else step.piece
            totals.update(steps=1, forced=step.forced, overridden=step.overridden is not None)
    finally:
        if totals:
            print(f"\ntext: {printable(answer.decode(errors='backslashreplace'))}")
            print(
                f"{counted(totals['steps'], 'token')}: {totals['forced']:,} forced, "
                f"{totals['overridden']:,} overridden"
            )


def _note(step: Step) -> str:
    notes = ["thought"] if step.is_thought else []
    if step.forced:
        notes.append("forced")
    if step.overridden is not None:
        notes.append(f"overrode {_spell(step.overridden)}")
    return ", ".join(notes)


def _spell(piece: bytes) -> str:
    if not piece:
        return "<end>"
    try:
        return repr(piece.decode())
    except UnicodeDecodeError:  # Part of a character.
        return repr(piece).removeprefix("b")
