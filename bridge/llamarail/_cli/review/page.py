"""Writes the review page: its markup, style and script, and each row as a line of JSON."""

import json
import os
import shlex
import tempfile
from contextlib import suppress
from importlib.resources import files
from typing import Any

from llamarail._chat.messages import images_in, quotable_text, read_messages
from llamarail._cli.batch.columns import VALUE, Column
from llamarail._cli.batch.fields import DOCUMENT, IMAGES, Fields
from llamarail._cli.batch.records import REVIEW, Record
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.files import exact_json
from llamarail._cli.review.form import form_of, kinds_in
from llamarail._compiled import Compiled
from llamarail._documents.document import without_scans
from llamarail._files import FileError, check_writable, replacing, reporting
from llamarail._grounding.source import Source
from llamarail._images import Image
from llamarail._schema.instances import pointer_to

Json = dict[str, Any]

_PICTURE_PIXELS = 2048
_FIRST_BYTES = b"<!doctype html>\n<!-- llamarail review -->"
_SCRIPTS = ("shared", "values", "checks", "places", "work", "rows", "source", "fields", "events")


class ReviewPage:
    """Collects records on disk. A browser keeps the work under `key`, the constraint's hash."""

    def __init__(self, path: str, constraint: Compiled[Any], key: str) -> None:
        check_writable(path)
        if os.path.isfile(path) and os.path.getsize(path):
            with reporting(path), open(path, "rb") as file:
                if file.read(len(_FIRST_BYTES)) != _FIRST_BYTES:
                    raise FileError(f"{path} is not a review page, so it is kept; name another")
        self._path, self._constraint, self._key = path, constraint, key
        self._form = form_of(constraint)
        self._kinds = sorted(set(kinds_in(self._form)))
        self._records = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, record: Record) -> None:
        self._records.write(record.line)

    def close(self) -> None:
        self._records.close()

    def write(self, rows: Rows) -> None:
        markup, style = _asset("page.html"), _asset("page.css")
        script = "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
        head, tail = markup.replace("/* style */", style).split("<!-- rows -->")
        label_key = self._label_key(rows.fields)
        settings = {
            "name": os.path.basename(os.path.normpath(rows.name)),
            "key": self._key,
            "form": self._form,
            "labelKey": label_key,
            "flags": _flags(rows.fields, label_key),
        }
        self._records.seek(0)
        with replacing(self._path) as stream:
            stream.write(head.encode() + _as_line(settings))
            for line, row in zip(self._records, rows, strict=True):
                stream.write(_as_line(self._row(row, exact_json.loads(line), rows)))
            stream.write(tail.replace("/* script */", script).encode())

    def _label_key(self, fields: Fields) -> str:
        is_taken = VALUE in fields.names or VALUE in Column.root_of(self._constraint).children
        return "reviewed value" if is_taken else VALUE

    def _row(self, row: Row, result: Json, rows: Rows) -> Json:
        texts = _texts(row, rows)
        shown: Json = {
            "id": row.id if isinstance(row.id, str) else exact_json.dumps(row.id),
            "key": result["stamp"].split(":")[2],
            "sources": [self._source(name, text, row) for name, text in texts.items()],
            "pictures": _pictures(row),
            "isFlagged": result.get(REVIEW) or result.get("finish_reason") == "closed",
        }
        if not row.fault:
            shown["saved"] = _to_save(row, rows, texts)
        if "error" in result:
            return shown | {"error": result["error"]["message"]}
        return shown | {"answer": _node(result["value"], "", result, list(texts))}

    def _source(self, name: str, text: str, row: Row) -> Json:
        source = Source(text, self._constraint.locale)
        mentions = {
            kind: [
                [it.start, it.end, [reading.forms for reading in it.readings]]
                for it in source.mentions(kind)
            ]
            for kind in self._kinds
        }
        breaks = row.document.breaks if row.document and row.document.text == text else ()
        is_quotable = name in row.quotable or not row.quotable
        return {
            "name": name,
            "text": text,
            "quotable": is_quotable,
            "mentions": mentions,
            "pages": breaks,
        }


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _pictures(row: Row) -> list[Image]:
    """No larger than a model takes them, as they are all in the page."""
    pictures = [] if row.fault else images_in(read_messages(row.prompt))
    with suppress(FileError):  # The row's result has this error.
        pictures += map(row.document.picture, row.document.scans) if row.document else ()
    return [it.within(_PICTURE_PIXELS) for it in pictures]


def _texts(row: Row, rows: Rows) -> dict[str, str]:
    """What the model read, by name, as the record's spans count in it."""
    if row.fault:
        return {}
    fields, texts = rows.fields, dict[str, str]()
    if row.document and row.document.scans:  # It has no spans, so offsets do not matter.
        return {DOCUMENT: without_scans(row.document.text)}
    if fields.template is None and row.content:
        texts[rows.prompt_name(row)] = quotable_text(read_messages(row.content))
    texts |= Fields(fields.template).quotable_in(row.cells) | row.quotable
    if sheet := rows.sheet:
        return {name: row.raw[sheet.positions[name]] for name in texts}
    return texts


def _to_save(row: Row, rows: Rows, texts: dict[str, str]) -> list[tuple[str, str | int | None]]:
    """A labelled row's members but for its label: each as JSON, or as the number of its source.
    None stands for its pictures.

    With the whole prompt it needs no flags, and with the cells it takes those of the batch.
    """
    members = {"id": row.id, **texts}
    has_scans = bool(row.document and row.document.scans)
    if has_scans:
        members["prompt"] = without_scans(row.content)
    elif rows.fields.template is None and row.content:
        members[rows.prompt_name(row)] = row.content
    if not (
        members.keys() & {"prompt", "messages"}
        or (row.document and row.content == row.document.text)
    ):
        members["prompt"] = row.content
    names = list(texts)
    return [
        (key, names.index(key) if key in texts and texts[key] == it else exact_json.dumps(it))
        for key, it in members.items()
    ] + [(IMAGES, None)] * bool(has_scans or row.images)


def _node(value: Any, pointer: str, result: Json, sources: list[str]) -> Json:
    """A value as a tree, with each span and confidence in its leaf. A number keeps its spelling."""
    if isinstance(value, list | dict):
        steps: Any = value.items() if isinstance(value, dict) else enumerate(value)
        inner = [(at, _node(it, pointer + pointer_to([at]), result, sources)) for at, it in steps]
        return {"members": inner} if isinstance(value, dict) else {"items": [it for _, it in inner]}
    leaf: Json = {"json": exact_json.dumps(value)}
    if pointer in result.get("confidence", ()):
        leaf["confidence"] = result["confidence"][pointer]
    if pointer in result.get("spans", ()):
        leaf["span"] = [sources.index(result["span_fields"][pointer]), *result["spans"][pointer]]
    return leaf


def _flags(fields: Fields, label_key: str) -> str:
    """Those under which `learn` makes the same prompts of the saved rows as the batch did."""
    flags = {"--prompt": fields.template, "--source-field": fields.source}
    flags["--label-field"] = None if label_key == VALUE else label_key
    return shlex.join(word for flag, it in flags.items() if it is not None for word in (flag, it))


def _as_line(data: Json) -> bytes:
    """Inside a script element only "<" could start markup."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace") + b"\n"
