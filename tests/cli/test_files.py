import os
import stat
from pathlib import Path

import pytest

from llamarail._cli.exact_json import parse_json
from llamarail._cli.files import open_input, read_text
from llamarail._files import FileError, replacing, write_text

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
TEXTS = ['{\n  "naïve": "😀\u2028"\n}', "一二三\n上下一\n", "Привет\nмир", "x", "\n\nab\n", "Łodz"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [(name, "\ufeff") for name in ENCODINGS] + [(name, "") for name in ENCODINGS[:3]],
)
def test_every_way_of_saving_reads_the_same(tmp_path, encoding, mark, newline):
    path = tmp_path / "données 文.txt"
    for text in TEXTS:
        path.write_bytes((mark + text.replace("\n", newline)).encode(encoding))
        assert read_text(str(path)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("layout", ['{"text": "%s"}\n', "text\n%s\n"], ids=["jsonl", "csv"])
@pytest.mark.parametrize(
    "words", ["明天请把发票寄来。", "請求書を送ります。", "ส่งใบแจ้งหนี้", "😀🎉"], ids=range(4)
)
def test_unmarked_utf_16_opens_though_its_rows_hold_no_ascii(tmp_path, encoding, layout, words):
    text = layout % (words * 300)
    (tmp_path / "in").write_bytes(text.encode(encoding))
    assert read_text(str(tmp_path / "in")) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_byte_order_mark_outweighs_what_the_text_looks_like(tmp_path, encoding):
    text = "上下一一二"  # In UTF-16, some of these bytes are a line break in the other byte order.
    (tmp_path / "in").write_bytes(f"\ufeff{text}".encode(encoding))
    assert read_text(str(tmp_path / "in")) == text


def as_a_batch_reads(path, data, named=None):
    path.write_bytes(data)
    with open_input(str(path), named, code_pages=True) as file:
        return "".join(line for _, line in file.lines())


@pytest.mark.parametrize("plain_rows", [0, 30_000])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "It’s broken – I want my £20 back"),
        ("cp1252", "Die Lieferung kam zu spät, und die Größe stimmt nicht"),
        ("cp1250", "Przesyłka dotarła za późno, proszę o zwrot pieniędzy"),
        ("cp1251", "Посылка пришла слишком поздно, верните деньги"),
        ("cp932", "荷物が遅れて届きました。返金してください。"),
        ("gbk", "包裹到得太晚了，请给我退款。"),
    ],
    ids=range(6),
)
def test_code_pages_and_utf_8_are_told_apart(tmp_path, encoding, words, plain_rows):
    text = "id,text\n" + "1,plain words\n" * plain_rows + f"2,{words}\n"
    for each in (encoding, "utf-8"):
        assert as_a_batch_reads(tmp_path / "in", text.encode(each)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_outweighs_a_named_encoding(tmp_path, encoding):
    assert as_a_batch_reads(tmp_path / "in", "Müller".encode(encoding), "cp1252") == "Müller"


@pytest.mark.parametrize(
    "data", [b"a\n\xff", "Die Größe stimmt nicht\n".encode() + b"caf\xe9"], ids=["unsure", "mixed"]
)
def test_an_encoding_in_doubt_is_refused_until_it_is_named(tmp_path, data):
    with pytest.raises(FileError, match=r"in, line 2: .*--encoding"):
        as_a_batch_reads(tmp_path / "in", data)
    assert as_a_batch_reads(tmp_path / "in", data, "cp1252") == data.decode("cp1252")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\nb\ncafé\n".encode("cp1252"), "line 3: this is not UTF-8"),
        (b"a\n" * 50_000 + b"\xff", "line 50001: this is not UTF-8"),
        (b"\xef\xbb\xbfa\r\nb\r\xff", "line 3: this is not UTF-8 text"),
        ("a\nb".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
        (b"first line\nsecond\0line\n", "line 2: a NUL"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00", "line 1: a NUL"),
    ],
    ids=range(6),
)
def test_what_is_not_text_is_refused_with_its_line(tmp_path, data, message):
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(FileError, match=f"in, {message}"):
        read_text(str(tmp_path / "in"))


def test_a_pipe_can_be_read_twice():
    source, sink = os.pipe()
    os.write(sink, b"a\nb")
    os.close(sink)
    with open_input(f"/dev/fd/{source}") as file:
        assert list(file.lines()) == list(file.lines()) == [(1, "a\n"), (2, "b")]
    os.close(source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1,\n}', "line [23], column "),
        ('{\n// note\n"a": 1}', "line 2, column 1.*at '// note'"),
        ("{'a': 1}", "line 1, column 2.*double quotes"),
        ('{"a": 1,\n"b": {"a": 2},\n"\\u0061": 3}', "line 3, column 1.*Repeated key"),
        ('{"a":\n NaN}', "line 2, column 2.*NaN"),
        ('{"a": [1,\n', "line 2, column 1.*at the end"),
        ("{}\n{}", "line 2, column 1.*Extra data"),
        ("[" * 200_000, "nested too deeply"),
        ("9" * 5000, "too long a number"),
        (" \n", "empty"),
        ("```json\n{}\n```", "line 1, column 1.*at '```json'"),
    ],
    ids=range(11),
)
def test_bad_json_names_the_place_and_the_cause(text, message):
    with pytest.raises(FileError, match=rf"s\.json.*{message}"):
        parse_json(text, "s.json")


def test_strings_are_not_mistaken_for_structure():
    assert parse_json(r'{"a": "NaN\": {\\", "b": ["a", {"a": 1}]}', "f") == {
        "a": 'NaN": {\\',
        "b": ["a", {"a": 1}],
    }


def test_writing_keeps_the_mode_and_follows_links(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_text(str(link), "né\n")
    assert link.is_symlink() and target.read_bytes() == "né\n".encode()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    (tmp_path / "target").touch(0o600)
    with replacing(str(tmp_path / "target")) as stream:
        assert stat.S_IMODE(os.fstat(stream.fileno()).st_mode) == 0o600


def test_a_folder_that_does_not_exist_is_not_taken_for_a_file(tmp_path):
    with pytest.raises(FileError, match="out/: "):
        write_text(f"{tmp_path}/out/", "new")
    assert os.listdir(tmp_path) == []


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    target = tmp_path / "target"
    target.write_text("old")
    target.chmod(0o444)
    if os.geteuid() == 0:  # Nothing is read-only to root.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(FileError, match="target: Permission denied"):
        write_text(str(target), "new")
    assert target.read_text() == "old"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    target = Path(tmp_path / "target")
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(FileError, match="target: No space left"):
        write_text(str(target), "new")
    assert (os.listdir(tmp_path), target.read_text()) == (["target"], "old")
