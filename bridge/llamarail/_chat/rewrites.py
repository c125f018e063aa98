"""Other ways to say the same chat, for a template that refuses it or would leave part of it out.

No rewrite loses any text. Each returns an equal chat where it does not apply.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

from llamarail._chat.messages import (
    REASONING_KEYS,
    Message,
    arguments_text,
    call_id,
    calls_in,
    first_turn,
    with_function,
)
from llamarail._frontends.tools import call_opening

Chat = list[Message]
Rewrite = Callable[[Chat], Chat]


def forms(chat: Chat, rewrites: Sequence[Rewrite]) -> Iterator[tuple[list[Rewrite], Chat]]:
    """Each subset of the rewrites, with the chat that it gives, mildest first.

    For [a, b] the order is [], [b], [a], [a, b]. A rewrite that changes nothing is skipped.
    """
    if not rewrites:
        yield [], chat
        return
    first, *rest = rewrites
    yield from forms(chat, rest)
    if (changed := first(chat)) != chat:
        for applied, form in forms(changed, rest):
            yield [first, *applied], form


def tools_as_text(chat: Chat) -> Chat:
    """Calls in the generic form, and their results as the user's turns."""

    def as_text(message: Message) -> Message:
        if message["role"] == "tool":
            result = f"Result of {message.get('tool_name', 'the tool')}: {message['content']}"
            rest = _without(message, "name", "tool_name", "tool_call_id")
            return rest | {"role": "user", "content": result}
        calls = [
            f"{call_opening(call['function']['name'])}{arguments_text(call)}}}"
            for call in calls_in(message)
        ]
        written = f"[{', '.join(calls)}]" if len(calls) > 1 else "".join(calls)
        content = "\n".join(filter(None, [message["content"], written]))
        return _without(message, "tool_calls") | {"content": content}

    return list(map(as_text, chat))


def _other_roles_as_user(chat: Chat) -> Chat:
    known = ("system", "user", "assistant", "tool")
    return [
        it if it["role"] in known else _with_author(it, it["role"]) | {"role": "user"}
        for it in chat
    ]


def _system_as_user(chat: Chat) -> Chat:
    return [it | {"role": "user"} if it["role"] == "system" else it for it in chat]


def _late_system_as_user(chat: Chat) -> Chat:
    start = first_turn(chat)
    return chat[:start] + _system_as_user(chat[start:])


def _user_first(chat: Chat) -> Chat:
    start = first_turn(chat)
    if start < len(chat) and chat[start]["role"] == "user":
        return chat
    return [*chat[:start], {"role": "user", "content": ""}, *chat[start:]]


def _names_as_text(chat: Chat) -> Chat:
    return [
        _with_author(_without(it, "name"), it["name"])
        if it.get("name") and it["role"] != "tool"
        else it
        for it in chat
    ]


def _one_call_a_turn(chat: Chat) -> Chat:
    # For each id, the places of its results, since a chat may use an id again.
    places: dict[str, list[int]] = defaultdict(list)
    for place, message in enumerate(chat):
        places[str(message.get("tool_call_id"))].append(place)
    rewritten: Chat = []
    moved = set()
    for place, message in enumerate(chat):
        if len(calls_in(message)) < 2:
            rewritten += [] if place in moved else [message]
            continue
        for call in calls_in(message):
            rewritten.append(message | {"tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            results = places[call["id"]]
            if (later := bisect_right(results, place)) < len(results):
                moved.add(result := results.pop(later))
                rewritten.append(chat[result])
    return rewritten


def _merged_turns(chat: Chat) -> Chat:
    """Neighbours of one role as one message, since some templates insist on taking turns."""
    merged: Chat = []
    for role, group in groupby(chat, lambda message: message["role"]):
        run = list(group)
        if role == "tool" or len(run) == 1:
            merged += run
            continue
        if len({message.get("name") for message in run}) > 1:
            run = _names_as_text(run)
        turn = {key: value for message in run for key, value in message.items()}
        turn["content"] = "\n".join(message["content"] for message in run if message["content"])
        if "tool_calls" in turn:
            turn["tool_calls"] = [call for message in run for call in calls_in(message)]
        merged.append(turn)
    return merged


def _text_before_calls(chat: Chat) -> Chat:
    """What the assistant said beside its calls, as a turn of its own."""
    rewritten: Chat = []
    for message in chat:
        if message["content"] and calls_in(message):
            rewritten.append(_without(message, "tool_calls"))
            message = {"role": message["role"], "content": "", "tool_calls": calls_in(message)}
        rewritten.append(message)
    return rewritten


def _named_results(chat: Chat) -> Chat:
    return [{"name": it["tool_name"]} | it if "tool_name" in it else it for it in chat]


def _short_ids(chat: Chat) -> Chat:
    ids: dict[Any, str] = defaultdict(map(call_id, count()).__next__)
    return [
        it | {"tool_call_id": ids[it.get("tool_call_id")]} if it["role"] == "tool" else it
        for it in _map_calls(lambda call: call | {"id": ids[call["id"]]}, chat)
    ]


def arguments_as_text(chat: Chat) -> Chat:
    return _map_calls(lambda call: with_function(call, arguments=arguments_text(call)), chat)


def _empty_thoughts(chat: Chat) -> Chat:
    empty = dict.fromkeys(REASONING_KEYS, "")
    return [empty | it if it["role"] == "assistant" else it for it in chat]


def _content_as_parts(chat: Chat) -> Chat:
    return [it | {"content": [{"type": "text", "text": it["content"]}]} for it in chat]


def _map_calls(change: Callable[[dict[str, Any]], dict[str, Any]], chat: Chat) -> Chat:
    return [
        it | {"tool_calls": list(map(change, calls_in(it)))} if calls_in(it) else it for it in chat
    ]


def _with_author(message: Message, author: str) -> Message:
    return message | {"content": f"{author}: {message['content']}"}


def _without(message: Message, *keys: str) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


# The further a rewrite takes a chat from what the model saw in training, the earlier it stands.
REWRITES: tuple[Rewrite, ...] = (
    tools_as_text,
    _other_roles_as_user,
    _system_as_user,
    _late_system_as_user,
    _user_first,
    _names_as_text,
    _one_call_a_turn,
    _merged_turns,
    _text_before_calls,
    _named_results,
    _short_ids,
)
# These change only the data types that a template is given. A server does that by itself.
DATA_REWRITES: tuple[Rewrite, ...] = (arguments_as_text, _empty_thoughts, _content_as_parts)
