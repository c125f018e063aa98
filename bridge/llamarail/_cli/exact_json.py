"""JSON with nothing lost: 1.10 is not 1.1, and `parse_json` refuses a key that is repeated."""

import json
import re
from typing import Any, Self

from llamarail._files import FileError

# Python refuses to read a far longer integer, as that is slow.
_MOST_DIGITS = 600
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]|NaN|-?Infinity')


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


def parse_json(text: str, name: str, first_line: int = 1, *, is_data: bool = False) -> Any:
    """Parse strict JSON that starts on a given line of the file `name`.

    Data may hold NaN, and its numbers keep their spelling.
    """
    if not text.strip():
        raise FileError(f"{name}: the file is empty")
    try:
        value = json.loads(text, parse_float=Spelled if is_data else None)
        _refuse_nan_and_repeated_keys(text, allow_nan=is_data)
    except json.JSONDecodeError as error:
        place = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
        rest = text[error.pos :].partition("\n")[0][:40]
        found = repr(rest) if rest else "the end"
        cause = error.msg.removesuffix(" at")
        raise FileError(f"{place}: invalid JSON: {cause} at {found}") from None
    except RecursionError:
        raise FileError(f"{name}, line {first_line}: the JSON is nested too deeply") from None
    except ValueError:
        raise FileError(f"{name}, line {first_line}: the JSON has too long a number") from None
    return value


def _refuse_nan_and_repeated_keys(text: str, allow_nan: bool) -> None:
    """Python reads NaN, and lets the last of two equal keys win, which would drop a keyword."""
    keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon = token.groups()
        if colon:
            key = json.loads(string) if "\\" in string else string[1:-1]
            if key in keys[-1]:
                raise json.JSONDecodeError("Repeated key", text, token.start())
            keys[-1].add(key)
        elif token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not string and not allow_nan:
            raise json.JSONDecodeError("Expecting a finite number", text, token.start())


def _integer(spelling: str) -> int | Spelled:
    return int(spelling) if len(spelling) <= _MOST_DIGITS else Spelled(spelling)
