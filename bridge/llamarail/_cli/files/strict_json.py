"""Parses JSON, and names the line of whatever is invalid or would be dropped."""

import json
import re
from typing import Any

from llamarail._cli.files.exact_json import Spelled
from llamarail._cli.files.reading import display_name, read_text
from llamarail._files import FileError

_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]|NaN|-?Infinity')


def read_json(path: str) -> Any:
    return parse_json(read_text(path), display_name(path))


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
