"""Learns how a family writes its calls, by having its template render made-up ones.

The text before, between and after the arguments of those calls is the syntax. So one learner covers
most templates, and the template itself can judge the result. One that writes arguments neither as
JSON nor in tags teaches nothing.
"""

import json
import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from llamarail._chat.calls.syntax import CallField, Form, Layout, Syntax, Tags
from llamarail._chat.family import Family
from llamarail._chat.messages import Message, call_id
from llamarail._chat.rewrites import DATA_REWRITES, forms
from llamarail._schema.spelling import Whitespace

Json = dict[str, Any]
# The template's text for a chat and its tools, or "" if it refuses them.
Render = Callable[[list[Message], list[Json]], str]

_QUESTION, _ANSWER, _PURPOSE = "question0label", "answer0label", "purpose0label"
_NAMES = ("toolAlabel", "toolBlabel", "toolClabel")
_KEY, _LATER_KEY, _VALUE, _LATER_VALUE = "keyAlabel", "keyBlabel", "valueAlabel", "valueBlabel"
_STRINGS = {_KEY: _VALUE, _LATER_KEY: _LATER_VALUE}
# Its keys are out of order, since JSON with sorted keys is not what our grammars write.
_NESTED = {_LATER_KEY: [True, None, {"z": 1.5, "a": "s"}], _KEY: 'a "b"'}
# A value of each of the `KINDS` but the first, and then the one constant that they leave out.
_OTHER_VALUES = (4217, True, None, ["s", 4217, True], {"a": 4217, "b": "s"}, False)
_SEPARATORS: dict[Whitespace, tuple[str, str]] = {"spaced": (", ", ": "), "compact": (",", ":")}
_MARKER = re.compile(r"<[^<>]+>|\[[A-Z_/]+\]")
_CALL_FIELD = re.compile(f"({'|'.join(_NAMES)}|call[0-9]{{5}}|[0-9]+)")

_PROPERTIES = {key: {"type": "string", "description": "text"} for key in _STRINGS}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": [_KEY]}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": it, "description": _PURPOSE, "parameters": _PARAMETERS},
    }
    for it in _NAMES
]
# Harmony lets the recipient stand on either side of the channel. Its template writes it before,
# and its models after.
_HARMONY: Form = (" to=functions.", CallField.NAME, "<|channel|>commentary")
_HARMONY_AS_WRITTEN: Form = (
    "<|channel|>commentary to=functions.",
    CallField.NAME,
    " <|constrain|>json<|message|>",
)


def learn_syntax(render: Render, family: Family) -> Syntax | None:
    probe = _Probe(render)
    if not (written := _json_arguments(probe) or _tagged_arguments(probe)):
        return None
    arguments, whitespace, tags = written
    head, _, tail = probe.calls(_STRINGS).partition(arguments)
    before_answer, _, after_answer = probe.reply({"content": _ANSWER}).partition(_ANSWER)
    head, answer_opening = _after_common_header(head, before_answer, family)
    trigger = "" if answer_opening else _trigger(head.lstrip())
    first = _form(head.lstrip() if trigger else head)
    pieces = probe.calls(_STRINGS, 3).split(arguments)
    # What closes one call before the next also closes the last, even if it closes an answer too.
    closing = _shared_tags(pieces[1], tail) if len(pieces) > 2 else ""
    end = _form(max(_without_end_of_turn(tail, after_answer), closing, key=len))
    differs_from_prose = answer_opening or trigger or head.startswith(("{", "[{"))
    # A model that closed its answer with the trigger would then have to call.
    if trigger and after_answer.lstrip().startswith(trigger):
        return None
    if CallField.NAME not in first or CallField.NAME in end or not differs_from_prose:
        return None
    layouts = [Layout(first, _later_form(pieces), end)]
    if first[:2] == _HARMONY[:2] and str(first[2]).startswith(str(_HARMONY[2])):
        layouts.append(Layout(_HARMONY_AS_WRITTEN, None, end))
    shows_tools = _PURPOSE in render([{"role": "user", "content": _QUESTION}], _TOOLS)
    return Syntax(tuple(layouts), whitespace, tags, trigger, answer_opening, shows_tools)


class _Probe:
    def __init__(self, render: Render) -> None:
        self._render = render

    def reply(self, fields: Message) -> str:
        """All that follows the question, in the first layout that the template takes."""
        chat = [{"role": "user", "content": _QUESTION}, {"role": "assistant", **fields}]
        texts = (self._render(form, _TOOLS) for _, form in forms(chat, DATA_REWRITES))
        # If the template printed a dict's repr, it expects the arguments as JSON text.
        taken = (text for text in texts if text and f"{{'{_KEY}'" not in text)
        return next(taken, "").partition(_QUESTION)[2]

    def calls(self, arguments: Json, count: int = 1) -> str:
        functions = ({"name": name, "arguments": arguments} for name in _NAMES[:count])
        calls = [
            {"id": call_id(number), "type": "function", "function": function}
            for number, function in enumerate(functions)
        ]
        return self.reply({"content": "", "tool_calls": calls})


# The text that the template writes for `_STRINGS`, then the white space and tags that it uses.
_Written = tuple[str, Whitespace, Tags | None]


def _json_arguments(probe: _Probe) -> _Written | None:
    rendered = probe.calls(_NESTED)
    for whitespace, separators in _SEPARATORS.items():
        if json.dumps(_NESTED, ensure_ascii=False, separators=separators) in rendered:
            return json.dumps(_STRINGS, separators=separators), whitespace, None
    return None


def _tagged_arguments(probe: _Probe) -> _Written | None:
    rendered = probe.calls(_STRINGS)
    pieces = re.split(f"{_KEY}|{_VALUE}|{_LATER_KEY}|{_LATER_VALUE}", rendered)
    if len(pieces) != 5:
        return None
    # The text is: head KEY opening VALUE between LATER_KEY opening LATER_VALUE tail.
    head, opening, between, _, tail = pieces
    closing = _shared_tags(between, tail)
    gap = between.removeprefix(closing)
    before_key = _shared_start(head[::-1], gap[::-1])[::-1]
    empty = probe.calls({}).removeprefix(head.removesuffix(before_key))
    empty = empty.removesuffix(tail.removeprefix(closing))
    if not closing.lstrip().startswith("<") or empty.strip() or re.match(r"[\w\s]|$", opening):
        return None
    quote = closing if opening.endswith(closing) else ""
    around, constants = [(opening, closing)], []
    for value in _OTHER_VALUES:
        text = probe.calls({**_STRINGS, _KEY: value}).partition(_KEY)[2]
        text = text.partition(gap + _LATER_KEY)[0]
        spellings = [_bare(value, quote) if quote else json.dumps(value)]
        if isinstance(value, bool | None):
            spellings.insert(0, str(value))
        if not (spelling := next((it for it in spellings if it in text), None)):
            return None
        around.append(text.rpartition(spelling)[::2])
        constants += [(spelling, spellings[-1])] * (spelling != spellings[-1])
    backwards = probe.calls(dict(reversed(_STRINGS.items())))
    tags = Tags(
        before_key,
        gap.removesuffix(before_key),
        empty,
        tuple(around[:-1]),
        tuple(constants),
        quote,
        sorts_keys=backwards == rendered,
    )
    members = (f"{before_key}{key}{opening}{value}{closing}" for key, value in _STRINGS.items())
    return tags.separator.join(members), "spaced", tags


def _shared_start(first: str, second: str) -> str:
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return first[: len(list(alike))]


def _shared_tags(first: str, second: str) -> str:
    shared = _shared_start(first, second)
    return shared[: shared.rfind(">") + 1]


def _bare(value: Any, quote: str) -> str:
    compact = json.dumps(value, separators=_SEPARATORS["compact"])
    return re.sub(r'"(\w+)":', r"\1:", compact).replace('"', quote)


def _after_common_header(before_call: str, before_answer: str, family: Family) -> tuple[str, str]:
    """A call's header and an answer's, without their common prefix. No marker is split."""
    place = len(_shared_start(before_call, before_answer))
    for marker in _MARKER.finditer(before_answer):
        place = marker.start() if marker.start() < place < marker.end() else place
    head, opening = before_call[place:], before_answer[place:]
    # A thinking block is no part of the syntax: the prompt or the thoughts have already closed it.
    if (thinking := family.thinking) and head.lstrip().startswith(thinking.opening.strip() or "\0"):
        before_end, has_end, after_end = head.partition(thinking.end)
        head = after_end if has_end and _NAMES[0] not in before_end else head
    after_thoughts = thinking.closing.partition(thinking.end)[2] if thinking else ""
    is_in_prompt = family.answer_prefix.endswith(opening) or after_thoughts.endswith(opening)
    return head, opening if opening.strip() and is_in_prompt else ""


def _trigger(head: str) -> str:
    """The first marker, or as much of it as comes before the name, as in `<function=`."""
    literal = re.split(f"{_NAMES[0]}|{call_id(0)}", head)[0]
    marker = _MARKER.match(literal)
    return marker[0] if marker else literal if literal.startswith("<") else ""


def _without_end_of_turn(tail: str, after_answer: str) -> str:
    """Strips the end of the turn: the text that ends an answer too, or else a last marker."""
    tail, after_answer = tail.rstrip(), after_answer.strip()
    if tail.endswith(after_answer):
        return tail.removesuffix(after_answer).rstrip()
    starts = [marker.start() for marker in _MARKER.finditer(tail) if marker.end() == len(tail)]
    return tail[: starts[0]].rstrip() if starts else tail


def _later_form(pieces: list[str]) -> Form | None:
    """`pieces` stand round the arguments of three calls, if the template writes that many."""
    if len(pieces) != 4 or CallField.NAME not in (form := _form(pieces[1], beside=pieces[2])):
        return None
    return form


def _form(text: str, beside: str | None = None) -> Form:
    """A text with fields for names, ids, and the numbers that differ in `beside`."""
    form: list[str | CallField] = [""]
    for piece, other in zip(
        _CALL_FIELD.split(text), _CALL_FIELD.split(beside or text), strict=False
    ):
        if piece in _NAMES or re.fullmatch("call[0-9]{5}", piece):
            form += [CallField.NAME if piece in _NAMES else CallField.ID, ""]
        elif piece.isdecimal() and piece != other:
            form += [CallField.NUMBER, ""]
        else:
            form[-1] = f"{form[-1]}{piece}"
    return tuple(filter(None, form))
