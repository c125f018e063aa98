"""Excel's workbooks into and out of a batch."""

import json
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest

from tests.support.batches import answering, records, schema


def save(name="in.xlsx", **sheets):
    """A cell may be a pair of a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for y, row in enumerate(rows, 1):
            for x, cell in enumerate(row, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(y, x, value)
                written.number_format = form or written.number_format
    book.save(name)
    return name


def rewrite(name, old, new):
    """Make the first sheet's XML as another program would write it."""
    with zipfile.ZipFile(name) as archive:
        parts = {it: archive.read(it) for it in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].decode().replace(" />", "/>")
    sheet = sheet.replace("<v></v>", "<v/>")
    assert old in sheet
    with zipfile.ZipFile(name, "w") as archive:
        for part, data in (parts | {"xl/worksheets/sheet1.xml": sheet.replace(old, new)}).items():
            archive.writestr(part, data)


def test_cells_read_as_people_see_them_with_no_digit_hidden(batch):
    cells = {
        "007": "007",
        "00501": (501, "00000"),
        "012-34-5678": (12345678, r"000\-00\-0000"),
        "INV-0042": (42, '"INV-"0000'),
        "2024-1234": (1234, '"2024-"000'),
        "123456": (123456, "000"),
        "1234567890123": 1234567890123,
        "1.10": (1.1, "0.00"),
        "2.345": (2.345, "0.0"),
        "-1200.50": (-1200.5, '#,##0.00 "€";[Red]-#,##0.00'),
        "7.5%": (0.075, "0%"),
        "0.000001": 1e-6,
        "TRUE": True,
        "2024-02-01": date(2024, 2, 1),
        "2024-02-01 09:30:00": datetime(2024, 2, 1, 9, 30),
        "09:30:00": time(9, 30),
        "26:05:00": timedelta(hours=26, minutes=5),
        "a\nb": "a_x000D_\nb",
    }
    name = save(Data=[["Report"], [], ["id", "prompt"], *([it, it] for it in cells.values())])
    batch(source=name)
    assert batch.asked == [record["id"] for record in records()] == list(cells)


def test_a_formula_gives_its_saved_result_and_is_named_if_it_has_none(batch):
    name = save(Data=[["a", "b"], ["x", "=0.1+0.2"], ["y", '=""'], ["z", "=A4"]])
    rewrite(name, "0.1+0.2</f><v/>", "0.1+0.2</f><v>0.30000000000000004</v>")
    rewrite(name, '<c r="B3">', '<c r="B3" t="str">')
    batch("--prompt", "{a}:{b}", source=name)
    assert batch.asked == ["x:0.3", "y:"]
    assert '"b" holds the formula =A4 in cell B4' in records()[2]["error"]["message"]


def test_a_size_that_is_stated_too_small_cuts_no_rows(batch):
    name = save(Data=[["n", "prompt"], [1, "a"], [2, "b"]])
    rewrite(name, 'ref="A1:B3"', 'ref="A1:A1"')
    batch(source=name)
    assert batch.asked == ["a", "b"]


def test_the_sheet_is_the_one_with_the_columns(batch):
    sheets = {"Notes": [["Read me"], ["first"]], "May": [["prompt"], ["a"]]}
    batch(source=save(**sheets), output=None)
    assert batch.asked == ["a"]
    name = save(**sheets, Shown=[["prompt", "value"], ["b", "lower"]])
    batch(source=name).assert_refused('the sheets "May", "Shown" each have', "--sheet")
    batch("--sheet", "June", source=name).assert_refused('its sheets are "Notes", "May"')
    batch("--sheet", "shown", source=name, output=None)
    assert batch.asked == ["b"]
    result = batch("--sheet", "May", "--examples", name, source=name)
    result.assert_refused('in.xlsx, sheet "Shown", line 2', "in lower")


def test_a_workbook_can_be_piped_in(batch):
    batch(source="-", stdin=Path(save(Data=[["prompt"], ["a"]])).read_bytes())
    assert batch.asked == ["a"]


@pytest.mark.parametrize("name", ["in.xlsx", "in.xls", "in.ods"])
def test_what_is_no_workbook_is_refused(batch, name):
    Path(name).write_bytes(b"\xd0\xcf\x11\xe0")
    batch(source=name).assert_refused(f"{name}: this cannot be read as an .xlsx workbook")


def written(name="table.xlsx"):
    return list(openpyxl.load_workbook(name).active.iter_rows())


def test_a_workbooks_cells_keep_their_types_and_formats_in_the_table(batch):
    row = ["a", "007", (501, "00000"), datetime(2024, 2, 1), True, None, "note"]
    batch("--table", "table.xlsx", source=save(Data=[["prompt", *"bcde"], row]))
    cells = written()[1]
    assert [it.value for it in cells] == [*row[:2], 501, *row[3:], "A", None]
    assert cells[2].number_format == "00000"


def test_numbers_are_numbers_unless_excel_would_round_them(batch):
    Path("in.csv").write_text("id,prompt,day\n007,a,2024-02-01")
    text = '{"a": 1.10, "b": -3, "c": 12345678901234567, "d": 0.1234567890123456789, "e": true}'
    options = {"constraint": schema(a={}, b={}, c={}, d={}, e={}), "script": answering(text)}
    batch("--table", "table.xlsx", source="in.csv", **options)
    cells = written()[1]
    results = [1.1, -3, "12345678901234567", "0.1234567890123456789", True, None]
    assert [it.value for it in cells] == ["007", "a", "2024-02-01", *results]
    assert cells[3].number_format == "0.00"


@pytest.mark.parametrize("text", ["=1+1", "#N/A", "a\x01\x1b\uffffb", "_x0001_", "a  \n b"])
def test_any_text_comes_back_as_text(batch, text):
    Path("in").write_text(json.dumps({"prompt": text}))
    batch("--table", "table.xlsx")
    assert [it.data_type for it in written()[1][:2]] == ["s", "s"]
    batch(source="table.xlsx", output=None)
    assert batch.asked == [text]


def test_a_cell_that_is_too_long_is_marked_and_reported(batch):
    Path("in").write_text(json.dumps({"prompt": "a", "long": "😀" * 20_000}))
    assert "1 cell longer than Excel can hold" in batch("--table", "table.xlsx").err
    assert written()[1][1].value == "😀" * 16_380 + " [cut]"


def test_a_table_that_cannot_be_written_is_refused_before_any_work(batch, monkeypatch):
    batch("--table", "t.ods").assert_refused("--table writes .xlsx")
    monkeypatch.setattr("llamarail._cli.batch.table.EXCEL_ROWS", 3)
    batch("--table", "t.xlsx").assert_refused("cannot hold 3 rows")
    assert not batch.asked


def test_what_was_hidden_stays_hidden(batch):
    rows = [
        ["Tickets"],
        ["prompt", "salary", "desk"],
        ["a", 1, "x"],
        [],
        ["b", 2, "y"],
        ["c", 3, "z"],
    ]
    book = openpyxl.load_workbook(save(Tickets=rows))
    book.active.row_dimensions[5].hidden = book.active.column_dimensions["B"].hidden = True
    book.save("in.xlsx")
    batch("--table", "out.xlsx", source="in.xlsx")
    table = openpyxl.load_workbook("out.xlsx").active
    assert [table.cell(y, 1).value for y, it in table.row_dimensions.items() if it.hidden] == ["b"]
    assert [table[f"{x}1"].value for x, it in table.column_dimensions.items() if it.hidden] == [
        "salary"
    ]
