"""One turn of a chat: the format that its reply must have, and the reply."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.calls.toolset import Toolset
from llamarail._chat.messages import Prompt
from llamarail._chat.reply import ParsedReply, ReplyFormat
from llamarail._compiled import Compiled
from llamarail._constraint import as_compiled
from llamarail._frontends.envelopes import Tool
from llamarail._frontends.schema import as_text, warn_of
from llamarail._frontends.tools import CompiledTool, ToolSource, chosen_tools, compile_tools
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import Expr
from llamarail._tasks.results import Completion, Reply

Tools = Iterable[ToolSource] | Mapping[str, Any] | BaseModel | None


class Turn(NamedTuple):
    """The arguments of `chat`. The tools and the choice may be in any common API's envelope."""

    messages: Prompt
    tools: Tools = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    output: object = None


def reply_format(
    turn: Turn, find_support: Callable[[], ToolSupport | None] = lambda: None
) -> ReplyFormat:
    """`find_support` tells the model's own syntax, and is called only if there are tools."""
    _, tools, tool_choice, parallel_tool_calls, output = turn
    if not isinstance(parallel_tool_calls, bool):
        raise TypeError(f"parallel_tool_calls must be a bool, not {parallel_tool_calls!r}")
    # The default, "auto", gives way to a choice that comes in the tools' envelope.
    chosen, choice = chosen_tools(tools or [], None if tool_choice == "auto" else tool_choice)
    key = (
        compiled_tools(chosen),
        None if output is None else as_compiled(output),
        choice.mode == "required",
        parallel_tool_calls and not choice.is_one_call,
        find_support() if chosen else None,
    )
    if not any(map(callable, chosen)):
        return _reply_format(*key)
    reply = _reply_format.__wrapped__(*key)
    _keep_masks_of(reply.whole.grammar)
    return reply


def compiled_tools(chosen: list[Tool]) -> tuple[CompiledTool, ...]:
    """A callable is never cached: one that compares equal may still do something else."""
    options = tuple(tool if callable(tool) else as_text(tool) for tool in chosen)
    return (_compiled.__wrapped__ if any(map(callable, chosen)) else _compiled)(options)


@lru_cache(maxsize=32)
def _keep_masks_of(grammar: Expr) -> None:
    """The same tools give the same grammar again, whose masks last for as long as it is held."""


@lru_cache(maxsize=32)
def _reply_format(
    tools: tuple[CompiledTool, ...],
    output: Compiled[Any] | None,
    must_call: bool,
    is_parallel: bool,
    support: ToolSupport | None,
) -> ReplyFormat:
    toolset = Toolset.of(tools, support, is_parallel=is_parallel) if tools else None
    return ReplyFormat(toolset, output, must_call=must_call)


@lru_cache(maxsize=32)
def _compiled(options: tuple[Any, ...]) -> tuple[CompiledTool, ...]:
    """Definitions come as JSON text, which can be a key of the cache."""
    with bounded_work():
        sources = [json.loads(it) if isinstance(it, str) else it for it in options]
        # A keyword that cannot be enforced is still checked on the finished call.
        tools = compile_tools(sources, strict=False)
    warn_of([mistake for tool in tools for mistake in tool.mistakes])
    return tuple(tools)


def reply_of(done: Completion[ParsedReply]) -> Reply[Any]:
    said = done.value
    has_called = said.calls and done.finish_reason == "stop"
    return Reply(
        said.content or (None if said.calls else ""),
        said.value,
        list(said.calls),
        done.reasoning,
        "tool_calls" if has_called else "length" if said.was_cut else done.finish_reason,
        done.prompt_tokens,
        done.completion_tokens,
        done.confidence,
        done.spans,
    )
