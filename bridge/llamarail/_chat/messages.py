"""Reads a caller's chat into the one form that the rest of the library takes.

A message is a dict in OpenAI's shape whose content is a string. Each call has an id and, if its
text was a JSON object, a dict of arguments. A result has its call's id and `tool_name`.
Pictures are under `images`. They come before the text, but for the last few, each of which has an
`IMAGE` in the content.
"""

import json
import math
import secrets
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from llamarail._grammar.nodes import is_encodable
from llamarail._images import Image, read_image

Prompt = str | Sequence[Mapping[str, Any] | BaseModel]
Message = dict[str, Any]

# Templates and servers each look for an assistant's thoughts under one of these.
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
# Stands for a picture. Digits pass unchanged through a template, and no text holds these by chance.
IMAGE = f"{secrets.randbits(128):039}"
_MOST_IMAGES = 64
_IMAGE_PARTS = ("image_url", "input_image")
_ROLES = {"developer": "system", "function": "tool"}


def read_messages(prompt: Prompt, most_pixels: int | None = None) -> list[Message]:
    """A copy of the chat, from dicts or from the objects of the openai and ollama clients.

    A few kilobytes can unpack into a huge picture, so pixels are counted as they are decoded.
    """
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise TypeError(f"a prompt is a string or a list of messages, not {type(prompt).__name__}")
    if not prompt:
        raise ValueError("the list of messages is empty")
    messages: list[Message] = []
    last_type, images, pixels = None, 0, 0
    for number, given in enumerate(prompt):
        item = _fields(given)
        message = _read_message(_from_responses_item(item), f"messages[{number}]")
        given_images = message.pop("images", ())
        _check_count(images := images + len(given_images))
        for each in given_images:
            image = read_image(each, f"an image of messages[{number}]")
            message.setdefault("images", []).append(image)
            if most_pixels and (pixels := pixels + math.prod(image.pixels().size)) > most_pixels:
                raise ValueError(f"a chat's images may have at most {most_pixels:,} pixels in all")
        if _continues_turn(item.get("type"), last_type, message, messages):
            message = _joined(messages.pop(), message)
        messages.append(message)
        last_type = item.get("type")
    _link_results(messages)
    return messages


def add_instruction(messages: list[Message], instruction: str) -> None:
    """Start the user's last turn with an instruction, as some templates refuse a system turn.

    Small models follow it better there than at the end, and prompts then share it in the cache.
    """
    if not instruction:
        return
    for message in reversed(messages):
        if message["role"] == "user":
            message["content"] = "\n\n".join(filter(None, [instruction, message["content"]]))
            return
    messages.append({"role": "user", "content": instruction})


def first_turn(chat: list[Message]) -> int:
    """The place of the first message after the opening system text."""
    return next((i for i, it in enumerate(chat) if it["role"] != "system"), len(chat))


def last_user_text(messages: list[Message]) -> str:
    said = next((it["content"] for it in reversed(messages) if it["role"] == "user"), "")
    return said.replace(IMAGE, "")


def with_images(prompt: Prompt, images: list[Image]) -> list[Message]:
    """The chat with pictures at the start of the user's last turn."""
    messages = read_messages(prompt)
    if not images:
        return messages
    if not any(it["role"] == "user" for it in messages):
        messages.append({"role": "user", "content": ""})
    last = next(it for it in reversed(messages) if it["role"] == "user")
    last["images"] = [*images, *last.get("images", ())]
    _check_count(len(images_in(messages)))
    return messages


def images_in(messages: Iterable[Message]) -> list[Image]:
    return [image for message in messages for image in message.get("images", ())]


def last_turn(messages: list[Message]) -> list[Message]:
    """The user's last message, and all that follows it."""
    start = max((at for at, it in enumerate(messages) if it["role"] == "user"), default=0)
    return messages[start:]


def quotable_text(messages: list[Message]) -> str:
    """The user's last message, and the results of any tools that have been called since."""
    results = [it["content"] for it in last_turn(messages) if it["role"] == "tool"]
    return "\n\n".join([last_user_text(messages), *results]).replace(IMAGE, "")


def calls_in(message: Message) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = message.get("tool_calls", [])
    return calls


def with_function(call: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """A call with another name or other arguments."""
    return {**call, "function": call["function"] | changes}


def arguments_text(call: dict[str, Any]) -> str:
    arguments = call["function"]["arguments"]
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def call_id(number: int) -> str:
    """An id of nine letters and digits, which Mistral's templates insist on."""
    return f"call{number:05}"


def _check_count(images: int) -> None:
    if images > _MOST_IMAGES:
        raise ValueError(f"a chat may have at most {_MOST_IMAGES} images")


def _read_message(message: Message, place: str) -> Message:
    if "role" not in message and "type" in message:
        raise ValueError(f"{place} is a {message['type']!r:.80} item, which is not supported")
    if not isinstance(message.get("role"), str):
        raise TypeError(f'{place} must be a dict with a "role" and a "content"')
    if message.get("audio"):
        raise ValueError(f"{place} holds audio, which cannot be passed on")
    message["role"] = _ROLES.get(message["role"], message["role"])
    if message["role"] == "assistant" or message.get("images"):
        message["content"] = message.get("content") or message.get("refusal", "")
    message["content"], pictured = _read_content(message.get("content"), place)
    if not isinstance(listed := message.pop("images", []), list | tuple):
        raise TypeError(f'{place} needs a list as its "images"')
    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list | tuple):
        raise TypeError(f'{place} needs a list as its "tool_calls"')
    if legacy := message.pop("function_call", None):
        calls = [*calls, {"function": legacy}]
    if calls:
        message["tool_calls"] = [
            _read_call(call, f"{place}.tool_calls[{i}]") for i, call in enumerate(calls)
        ]
    if thoughts := next(filter(None, map(message.get, REASONING_KEYS)), None):
        message |= dict.fromkeys(REASONING_KEYS, thoughts)
    if not is_encodable(json.dumps(message, ensure_ascii=False, default=str)):
        raise ValueError(f"{place} holds a lone surrogate, which is not valid Unicode")
    return message | {"images": [*listed, *pictured]}


def _fields(value: Any) -> dict[str, Any]:
    """The fields that are set. Templates test whether a key exists, so None must be dropped."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if not isinstance(value, Mapping):
        return {}
    return {key: field for key, field in value.items() if field is not None}


def _from_responses_item(item: dict[str, Any]) -> Message:
    """In OpenAI's Responses API, thoughts, a call and a result are items of their own."""
    if item.get("type") == "reasoning":
        parts = item.get("content") or item.get("summary") or []
        return {
            "role": "assistant",
            "reasoning_content": _read_content(parts, "a reasoning item")[0],
        }
    if item.get("type") == "function_call":
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "function": item}]}
    if item.get("type") == "custom_tool_call":
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "custom": item}]}
    if item.get("type") in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
    return item


def _continues_turn(
    kind: object, last_kind: object, message: Message, before: list[Message]
) -> bool:
    """Whether an item of the Responses API is part of the same assistant's turn as the last."""
    if not before or {message["role"], before[-1]["role"]} != {"assistant"}:
        return False
    is_call = kind in ("function_call", "custom_tool_call")
    return is_call or (last_kind == "reasoning" and kind != "reasoning")


def _joined(turn: Message, rest: Message) -> Message:
    calls = turn.pop("tool_calls", [])
    calls += calls_in(rest)
    joined = turn | rest | {"content": turn["content"] + rest["content"]}
    return joined | {"tool_calls": calls} if calls else joined


def _read_content(content: Any, place: str) -> tuple[str, list[Any]]:
    """The text, and the URL of each image part."""
    if isinstance(content, str):
        return content, []
    if not isinstance(content, list | tuple):
        raise TypeError(f'{place} needs a string as its "content", not {content!r:.80}')
    texts, urls = list[str](), []
    for part in map(_fields, content):
        if part.get("type") in _IMAGE_PARTS:
            if (url := part.get("image_url")) is None:
                raise ValueError(f"{place} has an image with no image_url; no file is stored here")
            urls.append(url if isinstance(url, str) else _fields(url).get("url", ""))
            if texts:  # A picture with no mark stands before the text.
                texts[-1] += IMAGE
        elif isinstance(text := part.get("text", part.get("refusal")), str):
            texts.append(text)
        else:
            raise ValueError(f"{place} has a content part that is not text or an image")
    return "\n".join(texts), urls


def _read_call(given: Any, place: str) -> dict[str, Any]:
    call = _fields(given)
    function = _fields(call.get("function") or call.get("custom") or call)
    if not isinstance(function.get("name"), str):
        raise TypeError(f'{place} needs a "function" with a "name"')
    arguments = next(
        (function[key] for key in ("arguments", "args", "input") if key in function), ""
    )
    if call.get("custom"):  # The model is shown a custom tool as a function of one argument.
        arguments = {"input": arguments}
    return {
        "id": str(call.get("id", "")),
        "type": "function",
        "function": {"name": function["name"], "arguments": _read_arguments(arguments, place)},
    }


def _read_arguments(arguments: Any, place: str) -> dict[str, Any] | str:
    """A dict if possible. What a model once wrote need not be JSON, and then it stays as it is."""
    if not isinstance(arguments, str):
        try:
            arguments = json.dumps(arguments, ensure_ascii=False, default=to_jsonable_python)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{place} has arguments that are not JSON data: {error}") from None
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else str(arguments)


def _link_results(messages: list[Message]) -> None:
    """OpenAI ties a result to its call by id, and Ollama by name or by order. Supply all three."""
    # The calls with no result yet. Each is listed by its id, by its name, and under None.
    waiting: dict[tuple[str, str] | None, deque[dict[str, Any]]] = defaultdict(deque)
    answered: set[int] = set()
    new_ids = map(call_id, count())
    for message in messages:
        for call in calls_in(message):
            call["id"] = call["id"] or next(new_ids)
            if message["role"] == "assistant":
                for key in ("id", call["id"]), ("name", call["function"]["name"]), None:
                    waiting[key].append(call)
        if message["role"] == "user":
            waiting.clear()
        elif message["role"] == "tool":
            if name := message.get("tool_name") or message.get("name"):
                message["tool_name"] = name
            given = message.get("tool_call_id")
            calls = waiting[("id", str(given)) if given else ("name", str(name)) if name else None]
            while calls and id(calls[0]) in answered:
                calls.popleft()
            if calls:
                answered.add(id(calls[0]))
                message["tool_call_id"] = calls[0]["id"]
                message["tool_name"] = calls[0]["function"]["name"]
