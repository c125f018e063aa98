"""Reads arguments that stand in tags, and gives them as JSON text."""

import json
import re
from collections.abc import Mapping
from functools import cache, partial

from llamarail._chat.calls.syntax import KEY, Tags
from llamarail._chat.calls.tagged import TaggedObject, Value
from llamarail._compiled import of_grammar
from llamarail._frontends.splitting import match_ends

_as_json = partial(json.dumps, ensure_ascii=False)


class TaggedReader:
    """Only the schema tells whether `7` is a number or a string. Where it allows both, a number."""

    def __init__(self, tags: Tags, objects: Mapping[str, list[TaggedObject]]) -> None:
        self._tags = tags
        self._objects = objects
        self._constraint = cache(of_grammar)
        before_key = f"(?:{re.escape(tags.separator)})?{re.escape(tags.before_key)}"
        self._key = re.compile(f"{before_key}({KEY})".encode())
        quote = re.escape(tags.quote)
        self._bare = re.compile(rf"{quote}(.*?){quote}|(?<=[{{,])({KEY})(?=:)|\w+", re.DOTALL)

    def read(self, name: str, text: str, start: int) -> tuple[str, int]:
        data = text[start:].encode()
        readings = filter(None, (self._object(branch, data) for branch in self._objects[name]))
        arguments, end = max(readings, key=lambda reading: reading[1])
        return arguments, start + len(data[:end].decode())

    def _object(self, branch: TaggedObject, data: bytes) -> tuple[str, int] | None:
        members, place = [], 0
        while found := self._key.match(data, place):
            key = found[1].decode()
            ways = branch.values.get(key, branch.values.get(None, []))
            ordered = sorted(ways, key=lambda way: way.is_string)
            if not (
                read := next(
                    filter(None, (self._value(it, data, found.end()) for it in ordered)), None
                )
            ):
                return None
            value, place = read
            members.append(f"{_as_json(key)}: {value}")
        place = place or len(self._tags.empty.encode())
        fits = place in match_ends(self._constraint(branch.grammar), data[:place], 0, place.__eq__)
        return (f"{{{', '.join(members)}}}", place) if fits else None

    def _value(self, way: Value, data: bytes, place: int) -> tuple[str, int] | None:
        opening, closing = way.opening.encode(), way.closing.encode()
        if not data.startswith(opening, place):
            return None
        start, is_closed = place + len(opening), partial(data.startswith, closing)
        end = max(match_ends(self._constraint(way.grammar), data, start, is_closed), default=None)
        if end is None:
            return None
        text = data[start:end].decode()
        return _as_json(text) if way.is_string else self._json(text), end + len(closing)

    def _json(self, value: str) -> str:
        constants = dict(self._tags.constants)

        def respelled(found: re.Match[str]) -> str:
            if found.lastindex:
                return _as_json(found[found.lastindex])
            return constants.get(found[0], found[0])

        return self._bare.sub(respelled, value) if self._tags.quote else constants.get(value, value)
