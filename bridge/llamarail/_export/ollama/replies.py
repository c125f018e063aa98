"""Turns Ollama's reply into the text that the constraint would have written.

Each function takes any prefix of a reply, and gives a prefix of what the whole reply gives.
"""

import json
import re

# The complete characters of a string. The first half of a surrogate pair waits for the second.
_CHARACTERS = (
    r'(?:[^"\\]+|\\["\\/bfnrt]'
    r"|\\u(?![dD][89abAB])[0-9a-fA-F]{4}"
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?=[^\\]|\\[^u]|\\u.{4})))*+"
)
_STRING_START = re.compile(rf'\s*"({_CHARACTERS})')
# A string, or a gap with the punctuation before it.
_PIECE = re.compile(rf'"({_CHARACTERS})(?:(")|.*)|([,:])[ \t\r\n]*|[ \t\r\n]+', re.DOTALL)


def after_key(reply: str) -> str:
    """What follows the first key of an object. Any other reply is left as it is."""
    return reply.partition(":")[2].lstrip() if reply.lstrip().startswith("{") else reply


def unquoted(reply: str) -> str:
    """The text inside a JSON string."""
    found = _STRING_START.match(reply)
    return _decoded(found[1]) if found else ""


def respaced(reply: str, gap: str) -> str:
    """JSON with `gap` after each comma and colon, no other whitespace and the usual escapes."""

    def respell(piece: re.Match[str]) -> str:
        characters, closing, punctuation = piece.groups()
        if characters is not None:
            return json.dumps(_decoded(characters), ensure_ascii=False)[:-1] + (closing or "")
        return punctuation + gap if punctuation else ""

    return _PIECE.sub(respell, reply)


def _decoded(characters: str) -> str:
    text: str = json.loads(f'"{characters}"', strict=False)
    return text
