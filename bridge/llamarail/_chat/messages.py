"""Reads a caller's chat into the one form that the rest of the library takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from llamarail._grammar.nodes import is_encodable

Prompt = str | Sequence[Mapping[str, Any]]
Message = dict[str, Any]


def read_messages(prompt: Prompt) -> list[Message]:
    """A copy of the chat in which every content is a string."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise TypeError(f"a prompt is a string or a list of messages, not {type(prompt).__name__}")
    if not prompt:
        raise ValueError("the list of messages is empty")
    return [_read_message(message, f"messages[{i}]") for i, message in enumerate(prompt)]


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


def _read_message(message: Any, place: str) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise TypeError(f'{place} must be a dict with a "role" and a "content"')
    content = message.get("content")
    if content is None and message["role"] == "assistant":
        content = ""
    elif isinstance(content, list):
        if not all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
            raise ValueError(f"{place} has a content part that is not text")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise TypeError(f'{place} needs a string as its "content", not {content!r}')
    if not is_encodable(content):
        raise ValueError(f"{place} holds a lone surrogate, which is not valid Unicode")
    return {**message, "content": content}
