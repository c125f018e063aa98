"""No command destroys a file of the user's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from tests.support.batches import shout, table

LAST_RELEASE = Path(__file__).parent / "version-1-later"


def backups():
    return sorted(path.name for path in Path().glob("*backup*"))


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize("flag", ["-o", "--table"])
@pytest.mark.parametrize("name", ["in", "kinds.py", "parts.py", "e.csv", "m.gguf", "old"])
def test_no_input_of_a_batch_can_be_written_to(cli, name, flag, link):
    for each in ("in", "e.csv", "m.gguf", "old", "parts.py"):
        Path(each).write_text("")
    Path("kinds.py").write_text("import parts\nA = int")
    if link:
        link(name, name := "link")
    words = ("--type", "kinds:A", "--examples", "e.csv", "--model", "m.gguf", "--reuse", "old")
    cli("batch", "in", *words, flag, name).assert_refused("both an input and the output")


@pytest.mark.parametrize("name", ["kinds.py", "parts.py"])
def test_an_export_spares_the_modules_of_its_type(cli, name):
    Path("kinds.py").write_text("from parts import A")
    Path("parts.py").write_text("A = int")
    cli("export", "--type", "kinds.py:A", "-o", name).assert_refused("both an input")
    assert "A" in Path(name).read_text()


def test_a_file_behind_standard_input_is_an_input(tmp_path):
    (path := tmp_path / "s.json").write_text("{}")
    with path.open() as file:
        command = [sys.executable, "-m", "llamarail", "export", "--schema", "-", "-o", path]
        assert subprocess.run(command, stdin=file, capture_output=True).returncode == 2
    assert path.read_text() == "{}"


@pytest.mark.parametrize("name", ["people.csv", "people.xlsx"])
@pytest.mark.parametrize("data", [b"name,phone\nAnn,555\n", b"PK\x03\x04", b"\xff\0\xfe"])
def test_a_file_that_no_batch_wrote_is_refused_before_any_work(batch, name, data):
    Path(name).write_bytes(data)
    batch("--table", name).assert_refused("is not a batch's table")
    assert (Path(name).read_bytes(), batch.asked) == (data, [])


@pytest.mark.parametrize("output", ["out", None])
@pytest.mark.parametrize("name", ["table.csv", "table.tsv", "table.xlsx"])
def test_a_batch_is_rerun_and_extended_over_its_own_table(batch, name, output):
    rows = ['{"prompt": "a", "n": 1.50}\n', "", '{"prompt": "b", "new;\\nkey": true}\n']
    for count in (1, 2, 3):
        Path("in").write_text("".join(rows[:count]))
        result = batch("--table", name, output=output)
        assert (result.status, result.err, backups()) == (0, "", [])


def test_a_table_of_the_last_release_is_extended(batch):
    shutil.copytree(LAST_RELEASE, ".", dirs_exist_ok=True)
    Path("tickets.csv").write_bytes(Path("tickets.csv").read_bytes() + b"11;new;row")
    words = ("--prompt", "{Subject}: {Body}", "--table", "tickets-table.csv")
    batch(*words, source="tickets.csv", output="tickets.out")
    assert table("tickets-table.csv", ";")[-1][3] == "NEW: ROW" and not backups()


EDITS = {
    "a cell": lambda text: text.replace('"B"', '"Bee"'),
    "a column": lambda text: text.replace('"error"', '"error","review"'),
    "a note beside a row": lambda text: text.replace('"B",""', '"B","",ok'),
    "a row removed": lambda text: text.replace('"a","A",""\n', ""),
    "a row added": lambda text: text + "Total,3\n",
}


@pytest.mark.parametrize("is_during_run", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_table_is_backed_up(batch, edit, is_during_run):
    def script(exchange):
        Path("table.csv").write_text(edited)
        shout(exchange)

    batch("--table", "table.csv")
    whole, edited = table(), EDITS[edit](Path("table.csv").read_text())
    Path("table.backup-1.csv").write_text("older")
    if not is_during_run:
        Path("table.csv").write_text(edited)
    result = batch("--table", "table.csv", script=script, output=None if is_during_run else "out")
    assert "now in table.backup-2.csv" in result.err and table() == whole
    assert [Path(name).read_text() for name in backups()] == ["older", edited]


def test_a_workbook_that_only_got_a_comment_is_backed_up(batch):
    batch("--table", "table.xlsx")
    book = openpyxl.load_workbook("table.xlsx")
    book.active["B2"].comment = openpyxl.comments.Comment("Wrong", "Ann")
    book.save("table.xlsx")
    batch("--table", "table.xlsx")
    assert openpyxl.load_workbook("table.backup-1.xlsx").active["B2"].comment.text == "Wrong"
