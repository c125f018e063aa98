"""`tools`: a call to one of several tools, with arguments that fit the tool it names."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends.envelopes.definitions import (
    Tool,
    ToolChoice,
    read_tool_choice,
    read_tools,
)
from llamarail._frontends.schema import warn_of
from llamarail._frontends.tool_arguments import CompiledTool, compile_tools, tool_name
from llamarail._frontends.tool_call import ToolCall
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work
from llamarail._schema import shapes
from llamarail._schema.compiler import CompiledSchema

ToolSource = Callable[..., Any] | Mapping[str, Any] | BaseModel

CALL_FORM = '{"name": ..., "arguments": {...}}'
INSTRUCTION = f"Choose the tool that fits the request below, and answer with only JSON: {CALL_FORM}"


def from_tools(options: Any, *, strict: bool = True) -> Compiled[ToolCall]:
    with bounded_work():
        listed, choice = chosen_tools(options, None)
        if choice.mode == "none":
            raise ConstraintError('tool_choice is "none", so no tool may be called')
        if not listed:
            raise ConstraintError("the list of tools is empty")
        compiled = compile_tools(listed, strict)
    warn_of([mistake for tool in compiled for mistake in tool.mistakes])
    rebuild = partial(from_tools, listed, strict=strict)
    return replace(one_call(compiled), rebuild=rebuild)


def one_call(options: Sequence[CompiledTool]) -> Compiled[ToolCall]:
    """A call to any one of the tools. Each is compiled apart, so their `$ref`s cannot clash."""
    by_opening = {call_opening(tool.name): tool for tool in options}
    calls = (
        nodes.seq(nodes.text(opening), tool.schema.grammar, nodes.text("}"))
        for opening, tool in by_opening.items()
    )
    grammar = nodes.rule("call", nodes.alt(*calls))

    def convert(text: str) -> ToolCall:
        opening = next(filter(text.startswith, by_opening))
        return by_opening[opening].call(text[len(opening) : -1], text)

    def describe() -> str:
        return f"{describe_tools(options)}\n\n{INSTRUCTION}"

    rebuild = partial(one_call, options)
    return Compiled(grammar, convert, describe, rebuild, call_schema(options, grammar))


def call_schema(options: Sequence[CompiledTool], grammar: nodes.Expr) -> CompiledSchema:
    root = shapes.Schema(lambda: tuple(map(_call_shape, options)), "call")
    relaxed = tuple(
        f"{keyword} of {tool.name}" for tool in options for keyword in tool.schema.relaxed
    )
    return CompiledSchema(grammar, root, relaxed, "spaced", False)


def call_opening(name: str) -> str:
    """A call's text up to its arguments."""
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def chosen_tools(options: Any, tool_choice: Any) -> tuple[list[Tool], ToolChoice]:
    """The tools that may be called, and the choice that says so."""
    choice = read_tool_choice(tool_choice, options)
    if choice.mode == "none":
        return [], choice
    listed = read_tools(options)
    if choice.names is not None:
        known = list(map(tool_name, listed))
        if missing := [name for name in choice.names if name not in known]:
            raise ValueError(f"tool_choice names {missing[0]!r}, which is not among the tools")
        listed = [tool for tool in listed if tool_name(tool) in choice.names]
    if choice.mode == "required" and not listed:
        raise ValueError('tool_choice="required" needs at least one tool')
    return listed, choice


def describe_tools(options: Sequence[CompiledTool]) -> str:
    """One line of JSON for each tool, which is how most models saw tools in training."""
    lines = (json.dumps(tool.definition(), ensure_ascii=False) for tool in options)
    return "\n".join(["You have these tools:", *lines])


def _call_shape(tool: CompiledTool) -> shapes.Object:
    name = shapes.Schema(lambda: (shapes.String(values=(tool.name,)),), "name")
    properties = {"name": name, "arguments": tool.schema.root}
    return shapes.Object(properties, declared=tuple(properties), required=tuple(properties))
