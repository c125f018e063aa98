"""Tables into and out of a batch."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

import llamarail as lr
from llamarail._cli.batch.columns import Column
from llamarail._constraint import as_compiled
from tests.support.batches import answering, records, schema, table, values
from tests.support.fake_server import fake_server, llama_messages

PROMPT = ("--prompt", "{Subject}: {Body}")
SHEET = [
    ["id", "Subject", "Body"],
    ["007", "Café; open", 'He said "no",\n\nthen left'],
    ["010", '5" disk', "a|b\tc"],
]
ASKED = ['Café; open: He said "no",\n\nthen left', '5" disk: a|b\tc']


def saved(rows=SHEET, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def save(text, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("dialect", "encoding"),
    [
        ({}, "utf-8-sig"),
        ({"lineterminator": "\n", "quoting": csv.QUOTE_ALL}, "utf-8"),
        ({"lineterminator": "\r", "quoting": csv.QUOTE_ALL}, "utf-16"),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(batch, separator, dialect, encoding):
    rows = [[], ["", "", ""], SHEET[0], SHEET[1], ["", " ", ""], SHEET[2], []]
    name = save(saved(rows, delimiter=separator, **dialect), "in.txt", encoding)
    result = batch(*PROMPT, source=name)
    assert (result.status, result.err, batch.asked) == (0, "", ASKED)
    assert [record["id"] for record in records()] == ["007", "010"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Tickets, May\n\n" + saved(), "line 1: skipped 1 row above the header"),
        ("Subject,,\nBy Ann,,\n" + saved(), "line 1: skipped 2 rows above the header"),
        ("sep=;\n" + saved(delimiter=";"), None),
        (saved(SHEET[:2]) + "\ufeff" + saved(SHEET[::2]), "line 5: skipped 1 row that repeated"),
        (saved([[" ID", "subject ", "BODY"], *SHEET[1:]]), None),
        (saved([["", *row, ""] for row in SHEET]), None),
        (saved([[*SHEET[0], "Note"], *SHEET[1:]]), "line 2: read 2 rows that did not have the"),
    ],
)
def test_untidy_sheets_give_the_same_rows_and_say_what_was_skipped(batch, text, warning):
    result = batch(*PROMPT, source=save(text))
    assert batch.asked == ASKED and [record["id"] for record in records()] == ["007", "010"]
    assert warning in result.err if warning else not result.err


def test_a_title_that_spells_the_column_is_not_the_header(batch):
    batch("--prompt-field", "Body", source=save("Body\nid;Body\n1;a"))
    assert batch.asked == ["a"]


def test_json_lines_under_a_tables_name_are_still_json_lines(batch):
    batch("--prompt-field", "value", source=save('{"id": 1, "value": "a"}'))
    assert batch.asked == ["a"]


def test_one_column_keeps_its_commas(batch):
    batch(source=save('prompt\na, b\n"c; ""d"""\ne;f'))
    assert batch.asked == ["a, b", 'c; "d"', "e;f"]


def test_a_code_page_needs_no_flag_and_may_be_named(batch):
    name = save(saved(), encoding="cp1252")
    assert (batch(*PROMPT, source=name).err, batch.asked) == ("", ASKED)
    batch(*PROMPT, "--encoding", "rot13", source=name).assert_refused("'rot13' is not the name")
    batch(*PROMPT, "--encoding", "cp850", source=save(saved(), encoding="cp850"), output=None)
    assert batch.asked == ASKED


@pytest.mark.parametrize("separator", ",;\t")
def test_a_stray_quote_swallows_no_rows(batch, separator):
    texts = ['"Best pizza, they said', "Cold soup", 'The screen is 15"', "Fine"]
    if separator == ",":
        texts[0] = '"Best pizza'
    rows = (f"{number}{separator}{text}\n" for number, text in enumerate(texts))
    name = save(f"id{separator}prompt\n" + "".join(rows))
    batch(source=name).assert_refused("line 2: a quote opens a cell that runs on to line 4")
    batch("--quoting", "none", source=name, output=None)
    assert batch.asked == texts
    batch("--quoting", "standard", source=name, output=None)
    assert len(batch.asked) == 2


@pytest.mark.parametrize(
    ("separator", "text"),
    [(",", "12 Main St\nSpringfield, IL"), (",", "Buy:\nfigs,pears"), ("\t", "if a:\n\tb()")],
)
def test_a_cell_of_several_lines_is_not_taken_for_rows(batch, separator, text):
    result = batch(source=save(saved([["id", "prompt"], [1, text]], delimiter=separator)))
    assert (result.err, batch.asked) == ("", [text])


@pytest.mark.parametrize(
    ("rows", "asked"),
    [
        ("1,Fine,\n2,Good at first, then fire,", ["Fine"]),
        ("1,Fine,\n2,Paid 1,200,", ["Fine"]),
        ("1,Fine,,\n2,Good at first, then fire,", ["Fine"]),
        ("1,Fine\n2,Good at first, then fire\n3,Ok", ["Fine", "Ok"]),
        ("1,Fine,a,\n2,Good,b,", ["Fine", "Good"]),
        ("1,Fine,a\n2,Good,,,", ["Fine", "Good"]),
        ("1, Fine, a\n2, Good, b", ["Fine", "Good"]),
    ],
)
def test_a_stray_separator_cuts_no_text(batch, rows, asked):
    batch(source=save(f"id,prompt,notes\n{rows}"))
    assert batch.asked == asked and len(records()) == rows.count("\n") + 1


@pytest.mark.parametrize(
    "top",
    [
        "Subject,all,\nStatus,open,\n,,\nn,Subject,Body\n",
        "Subject,all\nn,Subject,Body\n",
        "Filter,Subject\n\nn,Subject,Body\n",
        "Subject,is,all\nid,Subject,Body\n",
        "n,Subject,\n",
    ],
)
def test_neither_a_filter_nor_data_is_taken_for_the_header(batch, top):
    batch("--prompt", "{Subject}", source=save(f"{top}1,Late,x\n2,Lost,subject\n3,Torn,y"))
    assert batch.asked == ["Late", "Lost", "Torn"]


def test_two_rows_that_could_be_the_header_are_named(batch):
    name = save("Subject,all\n\nn,Subject\n1,Late")
    batch("--prompt", "{Subject}", source=name).assert_refused("lines 1 and 3 could each be")


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        (saved(), ("--prompt", "{Title} {Body}"), 'no column "Title"; its columns are "id", "Sub'),
        ("Tickets, May\n" + saved(delimiter=";"), (), 'line 2: the header has no column "prompt"'),
        (saved(), (*PROMPT, "--id-field", "key"), 'no column "key"'),
        (saved(SHEET[1:]), PROMPT, "if there is no header"),
        (saved(SHEET[:1]), PROMPT, "there are no prompts"),
        ("", PROMPT, "there are no prompts"),
        ("Subject,Body,Body\na,b,c", PROMPT, 'columns 2 and 3 are both named "Body"'),
        ('Subject,Body\na,b\nc,"d\ne,f\n', PROMPT, "line 3: a quoted cell does not end"),
        ('Subject,Body\na,"b\nc,"d"\n', PROMPT, "line 2: a quoted cell does not end"),
        (saved(), ("--prompt", "Classify"), "names no column"),
        (saved(), ("--prompt", "{Body} }"), "a brace with no name"),
        (saved(), ("--prompt", '{Body} as {"a": 1}'), "holds JSON"),
        (saved(), (*PROMPT, "--sheet", "May"), "is not a workbook"),
        (saved(), (*PROMPT, "--source-field", "Body"), "the constraint has no quote"),
        (saved(), (*PROMPT, "--table", "in.csv"), "both an input and the output"),
        (saved(), (*PROMPT, "--table", "./out"), "a file of its own"),
        (saved(), (*PROMPT, "--table", "absent/t.csv"), "absent/t.csv: No such file"),
    ],
    ids=range(17),
)
def test_mistakes_are_named_before_any_work(batch, text, words, cause):
    batch(*words, source=save(text)).assert_refused(cause)
    assert not batch.asked and not Path("out").exists()


def test_a_row_with_a_stray_separator_or_no_text_fails_alone(batch):
    batch(*PROMPT, "--table", "table.csv", source=save("id,Subject,Body\n1,a,b,c\n2,,\n3,d,"))
    assert table()[1:] == [
        ["1", "a", "b", "", records()[0]["error"]["message"]],
        ["2", "", "", "", 'in.csv, line 3: the row has nothing in "Subject", "Body"'],
        ["3", "d", "", "D: ", ""],
    ]
    assert "line 2: the row has 4 cells and the header 3" in table()[1][-1]


def test_random_cells_come_back_as_they_went_in(batch):
    rng = random.Random(0)

    def cell():
        return (
            "x" + "".join(rng.choices(['"', ",", ";", "\t", "\n", " ", "é", "{}", "0"], k=6)) + "y"
        )

    for separator in ",;\t":
        rows = [["prompt", "other"], *([cell(), cell()] for _ in range(15))]
        batch("--table", "t.tsv", source=save(saved(rows, delimiter=separator)), output=None)
        assert batch.asked == [row[0] for row in rows[1:]]
        assert [row[:2] for row in table("t.tsv", "\t")] == rows


def test_each_field_has_a_column(batch):
    place = {"type": ["object", "null"], "properties": {"city": {}, "zip": {}}}
    constraint = schema(id={}, place=place, tags={"type": "array"}, never={})
    script = answering(
        '{"place": null, "tags": ["é", 1], "more": true}',
        '{"id": -1.5, "place": {"zip": "01"}}',
        "[",
    )
    Path("in").write_text('{"id": 1, "prompt": "a", "n": NaN}\n{"prompt": "b", "k": [1]}\n"c"')
    batch("--table", "table.csv", "--extra-keys", constraint=constraint, script=script)
    assert Path("table.csv").read_bytes().startswith(b'\xef\xbb\xbf"id","prompt",')
    error = records()[2]["error"]["message"]
    assert table() == [
        ["id", "prompt", "n", "k", "value", "id (result)", "place.zip", "tags", "never", "error"],
        ["1", "a", "", "", '{"more": true}', "", "", '["é", 1]', "", ""],
        ["", "b", "", "[1]", "", "-1.5", "01", "", "", ""],
        ["", "c", "", "", "", "", "", "", "", error],
    ]


def test_the_table_is_made_from_the_records_and_follows_the_inputs_separator(batch):
    words = ("--table", "table.csv")
    arguments = {"source": save("n;prompt\n1,5;a"), "constraint": schema(x={}, xs={})}
    batch(*words, script=answering('{"x": 2.5, "xs": [1, 2]}'), **arguments)
    confidence = {"/x": 0.91234, "/xs/0": 0.8, "/xs/1": 0.25, "": 0.1}
    Path("out").write_text(json.dumps(records()[0] | {"confidence": confidence}) + "\n")
    batch(*words, **arguments)
    assert not batch.asked
    assert table(separator=";") == [
        ["n", "prompt", "x", "x confidence", "xs", "xs confidence", "error"],
        ["1,5", "a", "2,5", "0,912", "[1, 2]", "0,25", ""],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\n=1", "\t1", "＝1"])
def test_no_cell_can_act_as_a_formula(batch, text):
    source = save(saved([["prompt", "=A1"], ["a", text], ["b", "-12.5"]]))
    batch("--table", "table.csv", source=source, script=answering(text, "-3"))
    assert table() == [
        ["prompt", "'=A1", "value", "error"],
        ["a", f"'{text}", f"'{text}", ""],
        ["b", "-12.5", "-3", ""],
    ]
    assert values()[0] == text


def test_a_reader_that_also_splits_at_semicolons_finds_no_formula(batch):
    batch("--table", "table.csv", source=save("prompt,b\na;=1+1,c"))
    assert '"a;=1+1"' in Path("table.csv").read_text("utf-8-sig")


def test_a_batch_cut_anywhere_resumes_to_the_same_table(batch):
    words = (*PROMPT, "--table", "table.csv")
    batch(*words, source=save(saved()))
    output, whole = Path("out").read_bytes(), Path("table.csv").read_bytes()
    for cut in (9, output.index(b"\n") + 1, len(output) - 5, len(output)):
        Path("out").write_bytes(output[:cut])
        Path("table.csv").unlink()
        batch(*words, source="in.csv")
        assert Path("table.csv").read_bytes() == whole
    batch("--prompt", "{Body}", source="in.csv").assert_refused("not the result for line 2")


def test_an_output_named_like_a_table_is_warned_of(batch):
    assert "out.CSV will hold JSON Lines" in batch(output="out.CSV").err


def test_quotes_come_from_the_source_field(batch):
    Path("s.json").write_text('{"type": "string", "x-quote": true}')
    words = ("--prompt", "Who? {Body}", "--source-field", "Body")
    arguments = {"constraint": ("--schema", "s.json"), "script": answering('"Ann"', '"Who"')}
    batch(*words, source=save("id,Body\n1,Ann pays\n2,Bo pays"), **arguments)
    assert values() == ["Ann", None]

    source = save("prompt,Body\nWho?,\nWho?,Ann")
    arguments["script"] = answering('"Ann"')
    batch("--source-field", "Body", source=source, output="second", **arguments)
    assert values("second") == [None, "Ann"]
    save("prompt,Body\nWho?,\nWho?,Bo")
    batch("--source-field", "Body", source=source, output="second", **arguments).assert_refused(
        "not the result for line 3"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.csv", "Body;zip;ok;n\nb;01;TRUE;"),
        ("e.csv", 'Body,value\nb,"{""ok"": true, ""zip"": ""01""}"'),
        ("e.jsonl", '{"Body": "b", "value": {"zip": "01", "ok": true}}'),
        ("e.jsonl", '{"Body": "b", "ok": true, "zip": "01"}'),
    ],
)
def test_examples_become_earlier_turns(cli, name, text):
    chats = []

    def script(exchange):
        if exchange.path == "/apply-template":
            chats.append([message["content"] for message in exchange.body["messages"]])
            exchange.reply({"prompt": "\n".join(chats[-1])})
        elif exchange.path == "/completion":
            exchange.stream(llama_messages("{}"))
        else:
            exchange.reply({"total_slots": 1, "tokens": [{"id": 0, "piece": "x"}]})

    constraint = schema(zip={"type": "string"}, ok={"type": "boolean"}, n={"type": "integer"})
    with fake_server(script) as url:
        words = ["--prompt", "<{Body}>", "--examples", save(text, name), "--no-describe"]
        assert cli("batch", save("Body\na"), *constraint, *words, "--server", url).status == 0
    assert ["<b>", '{"zip": "01", "ok": true}', "<a>"] in chats


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,value\na,A\nb,lower", "but found 'l', in lower"),
        ("prompt,label\na,A", 'e.csv, line 2: an example needs its answer in "value"'),
        ("prompt,value\na,A\n,B", "e.csv, line 3: the prompt is empty"),
    ],
)
def test_a_bad_example_names_its_line(batch, text, cause):
    batch("--examples", save(text, "e.csv")).assert_refused(cause)


@pytest.mark.parametrize(
    ("kind", "cell", "decimal_point", "value"),
    [
        ("integer", "1200.0", ".", 1200),
        ("integer", "1,2E+03", ",", 1200),
        ("number", "2,5", ",", 2.5),
        ("number", "1,250", ",", 1.25),
        ("number", "0.125", ",", 0.125),
        ("string", "1.000", ".", "1.000"),
    ],
)
def test_an_examples_numbers_are_read_as_a_spreadsheet_saves_them(kind, cell, decimal_point, value):
    column = Column.root_of(as_compiled(lr.json_schema({"type": kind})))
    assert repr(column.read(cell, decimal_point)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("integer", "prompt,n\na,1.000"),
        ("number", "prompt;n\na;1.250"),
        ("number", 'prompt,n\na,"1,250"'),
    ],
)
def test_a_number_that_could_be_thousands_is_refused(batch, kind, text):
    result = batch("--examples", save(text, "e.csv"), constraint=schema(n={"type": kind}))
    result.assert_refused("e.csv, line 2: n holds 1", "thousands or a fraction")


def test_no_number_in_the_table_is_respelled(batch):
    number = "1.2345678901234567890"
    Path("in").write_text(f'{{"prompt": "a", "n": {number}, "ns": [1.10]}}')
    script = answering(f'{{"x": {number}, "xs": [{{"k": 2.50}}]}}')
    batch("--table", "table.csv", constraint=schema(x={}, xs={}), script=script)
    assert table()[1] == ["a", number, "[1.10]", number, '[{"k": 2.50}]', ""]


KINDS = """
from decimal import Decimal
from typing import Literal
from pydantic import BaseModel

class Weight(BaseModel):
    kind: Literal["kg"]
    size: Decimal

class Code(BaseModel):
    kind: Literal["code"]
    size: str

class Item(BaseModel):
    price: Decimal | None
    either: Decimal | Literal["n.a."]
    part: Weight | Code
    rates: list[Decimal] = []
"""


def test_a_decimal_has_the_tables_decimal_point_and_a_text_does_not(batch):
    Path("kinds.py").write_text(KINDS)
    script = answering(
        '{"price": "1.250", "either": "-2.50", "part": {"kind": "kg", "size": "1.10"}}',
        '{"price": null, "either": "n.a.", "part": {"kind": "code", "size": "1.10"}}',
    )
    options = {"source": save("prompt;n\na;1\nb;2"), "constraint": ("--type", "kinds:Item")}
    batch("--table", "table.csv", script=script, **options)
    assert [row[2:6] for row in table(separator=";")[1:]] == [
        ["1,250", "-2,50", "kg", "1,10"],
        ["", "n.a.", "code", "1.10"],
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "e.csv",
            "prompt;price;either;part;rates\n"
            'b;12345678901234567,80;1;{"kind": "kg", "size": 1};[0.10]',
        ),
        (
            "e.jsonl",
            '{"prompt": "b", "price": 12345678901234567.80, "either": 1, '
            '"part": {"kind": "kg", "size": 1}, "rates": [0.10]}',
        ),
    ],
)
def test_an_examples_decimals_keep_every_digit(batch, name, text):
    Path("kinds.py").write_text(KINDS)
    batch("--examples", save(text, name), constraint=("--type", "kinds:Item"))
    assert '"12345678901234567.80"' in batch.asked[0] and '["0.10"]' in batch.asked[0]


def test_an_example_that_a_float_would_round_is_refused(batch):
    examples = save("prompt,n\na,0.1234567890123456789", "e.csv")
    result = batch("--examples", examples, constraint=schema(n={"type": "number"}))
    result.assert_refused("e.csv, line 2: 0.1234567890123456789 would be shown as")


def test_a_quotes_span_has_a_column(batch):
    quote = {"type": "string", "x-quote": True}
    constraint = schema(who=quote, n={}, what={"type": "array", "items": quote})
    script = answering('{"who": "Ann", "n": 2, "what": ["figs", "nuts"]}')
    source = save("Subject,Body\nFrom Ann,figs and nuts")
    batch(*PROMPT, "--table", "table.csv", source=source, constraint=constraint, script=script)
    assert [row[2:-1] for row in table()] == [
        ["who", "who span", "n", "what", "what span"],
        ["Ann", "Subject[5:8]", "2", '["figs", "nuts"]', "Body[0:4], Body[9:13]"],
    ]
