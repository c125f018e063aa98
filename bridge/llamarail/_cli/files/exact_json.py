"""JSON whose numbers keep their spelling, so that 1.10 is not 1.1 and no digit is rounded away."""

import json
from typing import Any, Self

# Python refuses to read a far longer integer, as that is slow.
_MOST_DIGITS = 600


class Spelled(float):
    """A number, with the way that it was written."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Spelled, parse_int=_integer)


def dumps(data: Any) -> str:
    if isinstance(data, Spelled):
        return data.spelling
    if isinstance(data, list):
        return f"[{', '.join(map(dumps, data))}]"
    if isinstance(data, dict):
        members = map("{}: {}".format, map(dumps, data), map(dumps, data.values()))
        return f"{{{', '.join(members)}}}"
    return json.dumps(data, ensure_ascii=False)


def _integer(spelling: str) -> int | Spelled:
    return int(spelling) if len(spelling) <= _MOST_DIGITS else Spelled(spelling)
