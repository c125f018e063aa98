"""From labels in a spreadsheet to a reviewed table."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.batches import records, table
from tests.support.tickets import DESKS, tickets
from tests.support.tiny_models import tiny_model

CHOICE = [word for desk in DESKS for word in ("--choice", desk)]
LABELS = ["--prompt", "Ticket: {Body}", "--label-field", "Desk", *CHOICE]
NO_MODEL = ["--model", "absent.gguf"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ["--model", tiny_model(tmp_path_factory.mktemp("it") / "tiny.gguf"), "--threads", 1]


def save(name, rows, header=("Body", "Desk")):
    with open(name, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])


def test_evaluate_learn_and_review(cli, model):
    save("labels.csv", [*tickets(50), ("Not labelled yet.", "")])
    before = cli("evaluate", "labels.csv", *LABELS, *model)
    assert "evaluating" in before.err and "line 52: skipped 1 row with no label" in before.err
    learned = cli(
        "learn", "labels.csv", *LABELS, *model, "--system", "Be brief.", "-o", "desks.json"
    )
    scores = [float(it.out.splitlines()[1].split()[1]) for it in (before, learned)]
    assert scores[0] < 0.6 and scores[1] > 0.95 and "max_error=0.1" in learned.out

    text, desk = tickets(1, seed=1)[0]
    save("new.csv", [(text,), ("Qzx vvk?",), ("",)], ["Body"])
    words = ["batch", "new.csv", *CHOICE, *model, "-o", "out"]
    assert cli(*words, "--learned", "desks.json", "--table", "table.csv").status == 0
    assert [it["needs_review"] for it in records()] == [False, True]
    header, sure, strange = table()
    assert header[-2:] == ["needs_review", "error"]
    assert (sure[1], sure[-2], strange[-2]) == (desk, "false", "true")
    cli(*words, "--prompt", "Ticket: {Body}", "--system", "Be brief.", "-q").assert_refused(
        "--learned"
    )

    words = ["batch", "new.csv", "--learned", "desks.json", *NO_MODEL]
    cli(*words, *CHOICE, "--prompt", "Other: {Body}").assert_refused("--prompt 'Ticket: {Body}'")
    cli(*words, *CHOICE, "--instruction", "Other.").assert_refused("instruction=None")
    wider = [*CHOICE, "--choice", "other"]
    cli(*words, *wider).assert_refused("another constraint", "llamarail learn desks.json")
    assert cli("learn", "desks.json", *wider, *model, "-o", "wider.json").status == 0
    save("test.csv", tickets(10, seed=2))
    after = cli(
        "evaluate", "test.csv", "--label-field", "Desk", *wider, *model, "--learned", "wider.json"
    )
    assert after.out.splitlines()[1].split()[1] == "1.00"


@pytest.mark.parametrize("command", [["evaluate"], ["learn", "-o", "desks.json"]])
def test_a_bad_label_names_its_line_before_the_model_loads(cli, command):
    save("labels.csv", [*tickets(3), ("Hello.", "biling")])
    cli(*command, "labels.csv", *LABELS, *NO_MODEL).assert_refused(
        "labels.csv, line 5: Desk holds 'biling', which is not one of", '"billing", "repairs"'
    )
    unnamed = cli(*command, "labels.csv", "--prompt", "{Body}", *CHOICE, *NO_MODEL)
    unnamed.assert_refused("--label-field")


def test_learn_replaces_no_other_kind_of_file(cli):
    save("labels.csv", tickets(3))
    before = Path("labels.csv").read_bytes()
    cli("learn", "labels.csv", *LABELS, *NO_MODEL, "-o", "labels.csv").assert_refused(
        "so it is kept"
    )
    assert Path("labels.csv").read_bytes() == before


def test_labels_are_read_from_the_columns_that_a_table_has(cli, model):
    flag, tags = {"type": "boolean"}, {"type": "array", "items": {"enum": ["late"]}, "maxItems": 1}
    customer = {"type": ["object", "null"], "properties": {"vip": flag}, "required": ["vip"]}
    schema = {"type": "object", "properties": {"tags": tags, "customer": customer}}
    Path("schema.json").write_text(json.dumps(schema | {"required": ["tags", "customer"]}))
    rows = [("One", '["late"]', "TRUE"), ("Two", "", "false"), ("Three", "", "")]
    save("labels.csv", rows, ["Body", "tags", "customer.vip"])
    words = ["labels.csv", "--prompt", "{Body}", "--schema", "schema.json", "--no-describe"]
    done = cli("learn", *words, *model, "-o", "it.json")
    assert "line 4: took 1 row with no label as empty answers" in done.err
    assert [row["label"] for row in json.loads(Path("it.json").read_text())["rows"]] == [
        {"tags": ["late"], "customer": {"vip": True}},
        {"tags": [], "customer": {"vip": False}},
        {"tags": [], "customer": None},
    ]
