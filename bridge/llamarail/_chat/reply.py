"""What an OpenAI chat request lets the model write, and how that text splits into a reply."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llamarail._chat.messages import Message
from llamarail._constraint import Constraint, Definition
from llamarail._frontends.schema import json_schema
from llamarail._frontends.text import regex
from llamarail._frontends.tools import call_opening, tools
from llamarail._grammar.nodes import alt

Json = Mapping[str, Any]

# Where the model may either talk or call a tool, talk must not start as a call does: in our
# spelling, or in the tagged one that the model may have been trained on.
_TALK = r"(?s)[^{<\s].*"


@dataclass(frozen=True)
class ReplyFormat:
    """A reply is a call to one of `tool_names`, or else content, which `content` may constrain."""

    # Everything that the model may write, or None if it is free.
    whole: Constraint[Any] | None
    calls: Constraint[Any] | None
    content: Constraint[Any] | None
    tool_names: tuple[str, ...]

    def split(self, text: str, finish_reason: str | None = None) -> tuple[str | None, str]:
        """The tool's name and its arguments so far, or None and the content so far."""
        for name in self.tool_names:
            if text.startswith(opening := call_opening(name)):
                # Unless the text was cut, its last character may be the brace that ends the call.
                return name, text[len(opening) : None if finish_reason == "length" else -1]
        return None, text

    def is_undecided(self, text: str) -> bool:
        """Whether a text may yet turn out to be a call."""
        return any(call_opening(name).startswith(text) for name in self.tool_names)

    def judge_of(self, tool_name: str | None) -> Constraint[Any] | None:
        return self.content if tool_name is None else self.calls


def reply_format(
    response_format: Json | None, definitions: Sequence[Json] | None, tool_choice: Json | str | None
) -> ReplyFormat:
    return _reply_format(json.dumps([response_format, definitions or [], tool_choice]))


@lru_cache(maxsize=32)
def _reply_format(request: str) -> ReplyFormat:
    response_format, definitions, tool_choice = json.loads(request)
    content = _content_constraint(response_format)
    chosen = _chosen_tools(definitions, tool_choice)
    if not chosen:
        return ReplyFormat(content, None, content, ())
    calls = tools(chosen, strict=False)
    whole = _call_or(calls, content) if tool_choice in (None, "auto") else calls
    return ReplyFormat(whole, calls, content, tuple(map(_name_of, chosen)))


def _content_constraint(response_format: Any) -> Constraint[Any] | None:
    if response_format is None:
        return None
    kind = response_format.get("type") if isinstance(response_format, dict) else None
    if kind == "text":
        return None
    if kind not in ("json_object", "json_schema"):
        raise ValueError(
            'response_format must be a dict whose "type" is "text", "json_object" or "json_schema"'
        )
    envelope = response_format.get("json_schema", response_format)
    schema = envelope.get("schema") if isinstance(envelope, dict) else None
    if schema is None and kind == "json_schema":
        raise ValueError('response_format has no schema: put it in "json_schema": {"schema": ...}')
    # An OpenAI client cannot pass strict=False, and a relaxed keyword is still checked at the end.
    return json_schema({"type": "object"} if schema is None else schema, strict=False)


def _chosen_tools(definitions: list[Any], tool_choice: Any) -> list[Any]:
    if tool_choice == "none":
        return []
    if tool_choice in (None, "auto"):
        return definitions
    if tool_choice == "required":
        if not definitions:
            raise ValueError('tool_choice="required" needs at least one tool')
        return definitions
    if not (name := _name_of(tool_choice)):
        raise ValueError(
            f'tool_choice must be "none", "auto", "required" or a function, not {tool_choice!r}'
        )
    if not (named := [tool for tool in definitions if _name_of(tool) == name]):
        raise ValueError(f"tool_choice names {name!r}, which is not among the tools")
    return named


def _name_of(tool: Any) -> str:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    return function.get("name", "") if isinstance(function, dict) else ""


def _call_or(calls: Constraint[Any], content: Constraint[Any] | None) -> Constraint[str]:
    other = "answer in plain text." if content is None else content._definition.describe()
    description = f"{calls._definition.describe()}\n\nIf no tool is needed: {other}"
    grammar = alt(calls._definition.grammar, (content or regex(_TALK))._definition.grammar)
    return Constraint(
        Definition(grammar, str, lambda: description, lambda: _call_or(calls, content))
    )


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    """Earlier calls in the spelling that the model must use now, and their results as user turns.

    Many chat templates know nothing of tools, and the rest each have a spelling of their own.
    """
    rewritten: list[Message] = []
    names: dict[Any, str] = {}
    for message in messages:
        role, lines = message["role"], [message["content"]]
        legacy = [{"function": call}] if (call := message.get("function_call")) else []
        calls = message.get("tool_calls") or legacy
        for call in calls:
            name, arguments = _name_of(call), call.get("function", {}).get("arguments", {})
            names[call.get("id")] = name
            spelt = arguments if isinstance(arguments, str) else json.dumps(arguments)
            lines.append(f"{call_opening(name)}{spelt}}}")
        if role in ("tool", "function"):
            name = message.get("name") or names.get(message.get("tool_call_id"), "the tool")
            role, lines = "user", [f"Result of {name}: {message['content']}"]
        elif not calls:
            rewritten.append(message)
            continue
        # Some templates insist that the user and the assistant take turns.
        if rewritten and rewritten[-1]["role"] == role:
            lines.insert(0, rewritten.pop()["content"])
        rewritten.append({"role": role, "content": "\n".join(filter(None, lines))})
    return rewritten
