"""The rows of a batch's input: JSON Lines, or plain text with one prompt on each line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import Any

from llamarail._chat.messages import read_messages
from llamarail._files import FileError, TextFile, parse_json

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_PROMPT_FIELDS = ("prompt", "messages")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)')


@dataclass(frozen=True)
class Row:
    id: Any
    line: int
    # The prompt or the messages as they were written, or the whole line if it cannot be read.
    content: Any
    # What is wrong with the line, if anything.
    fault: str | None = None


class Rows:
    """Reads the file afresh each time that it is iterated, so that memory stays flat."""

    def __init__(
        self, file: TextFile, form: str | None, prompt_field: str | None, id_field: str | None
    ) -> None:
        self.name = file.name
        self._file = file
        self._prompt_fields = _PROMPT_FIELDS if prompt_field is None else (prompt_field,)
        self._id_field = id_field
        names_fields = prompt_field is not None or id_field is not None
        if form == "text" and names_fields:
            raise FileError(f"{self.name}: plain text has no --prompt-field or --id-field")
        self._is_json = form == "jsonl" if form else names_fields or self._looks_like_json()

    def __iter__(self) -> Iterator[Row]:
        for number, (line, text) in enumerate(self._lines(), 1):
            yield self._parse(number, line, text) if self._is_json else Row(number, line, text)

    def count(self) -> int:
        """Read the whole file, so that a fault of the whole shows before any work is done."""
        total = usable = 0
        first_fault = None
        for row in self:
            total += 1
            usable += row.fault is None
            first_fault = first_fault or row.fault
        if not usable:
            raise FileError(first_fault or f"{self.name}: there are no prompts in it")
        return total

    def _lines(self) -> Iterator[tuple[int, str]]:
        for line, text in self._file.lines():
            if text := text.strip():
                yield line, text

    def _looks_like_json(self) -> bool:
        suffix = PurePath(self.name).suffix.lower()
        if suffix in _TABLE_SUFFIXES:
            raise FileError(
                f"{self.name}: tables are not read; convert it to JSON Lines, "
                "or pass --input-format text to take each line as a prompt"
            )
        top = list(islice(self._lines(), 3))
        json_lines = [line for line, text in top if _JSON_START.match(text)]
        if suffix in _JSON_SUFFIXES or not json_lines:
            return suffix in _JSON_SUFFIXES
        if json_lines[0] != top[0][0] and top[0][1] != "[":
            raise FileError(
                f"{self.name}, line {json_lines[0]}: this looks like JSON, and line {top[0][0]} "
                "does not; say which is meant with --input-format"
            )
        return True

    def _parse(self, number: int, line: int, text: str) -> Row:
        row_id: Any = number
        try:
            if number == 1 and (text == "{" or text.startswith("[")):
                raise _NotJsonLines(
                    f"{self.name}, line {line}: this is one JSON document, not one row on each "
                    "line; convert it, as `jq -c '.[]'` does, or pass --input-format text"
                )
            content = parse_json(text, self.name, line)
            if isinstance(content, dict):
                row_id = self._id_of(content, number)
                content = self._prompt_of(content)
            elif not isinstance(content, str):
                raise ValueError("a row is a JSON object or a JSON string")
            if not any(message["content"].strip() for message in read_messages(content)):
                raise ValueError("the prompt is empty")
        except _NotJsonLines:
            raise
        except FileError as error:
            return Row(row_id, line, text, str(error))
        except (TypeError, ValueError) as error:
            return Row(row_id, line, text, f"{self.name}, line {line}: {error}")
        return Row(row_id, line, content)

    def _id_of(self, record: dict[str, Any], number: int) -> Any:
        if self._id_field is not None and self._id_field not in record:
            raise ValueError(f"the row has no {json.dumps(self._id_field)}")
        row_id = record.get("id" if self._id_field is None else self._id_field, number)
        json.dumps(row_id, allow_nan=False)  # 1e999 reads as infinity, which cannot be written.
        return row_id

    def _prompt_of(self, record: dict[str, Any]) -> Any:
        present = [field for field in self._prompt_fields if record.get(field) is not None]
        if len(present) == 1:
            return record[present[0]]
        names = [json.dumps(field) for field in self._prompt_fields]
        fault = f"both {' and '.join(names)}" if present else f"no {' or '.join(names)}"
        raise ValueError(
            f"the row has {fault}; name the key that holds the prompt with --prompt-field, "
            "or pass --input-format text to take each line as it is"
        )


class _NotJsonLines(FileError):
    """A fault of the whole file, rather than of one row."""
