"""The review page, in a real browser."""

import csv
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import llamarail as lr
from tests.support.batches import answering
from tests.support.pictures import picture
from tests.support.servers import program
from tests.support.tiny_models import tiny_model, tiny_projector

QUOTE = {"type": "string", "x-quote": True}
FIELDS = {
    "desk": {"enum": ["billing", "delivery"]},
    "name": QUOTE,
    "day": {"type": ["string", "null"], "format": "date", "x-quote": True},
    "items": {"type": "array", "items": QUOTE},
    "total": {"type": "number", "minimum": 0},
}
MARKUP = "</script><img src=x onerror=alert(1)><!--"
TEXTS = [
    f"😀😀 {MARKUP} Ada Lovelace wrote to 👩‍🔬 Grace Hopper on 4 May 2027 about tea.",
    "Bo lost a parcel.\r\n" + "Nothing more.\n" * 200 + "It held a lamp.",
]
ANSWERS = [
    '{"desk": "billing", "name": "Ada Lovelace", "day": null, "items": [], '
    '"total": 12345678901234567}',
    '{"desk": "delivery", "name": "Bo", "day": null, "items": ["lamp"], "total": 0}',
]
SCHEMA = ("--schema", "s.json")
PROMPT = ("--prompt", "Ticket: {Body}")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Opens page.html. It must ask for nothing else, and raise no error or dialog."""
    faults = []
    with browser.new_context(offline=True) as context:

        def open_page():
            page = context.new_page()
            for event in ("pageerror", "dialog"):
                page.on(event, lambda it: faults.append(it))
            page.on("request", lambda it: it.url.endswith("page.html") or faults.append(it.url))
            page.goto(Path("page.html").resolve().as_uri())
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def page(batch, visit):
    Path("s.json").write_text(
        json.dumps({"type": "object", "properties": FIELDS, "required": [*FIELDS]})
    )
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Body", "Salary"), *((f" {it}", "private") for it in TEXTS)])
    words = *PROMPT, "--review", "page.html"
    assert batch(*words, script=answering(*ANSWERS), constraint=SCHEMA, source="in.csv").status == 0
    return visit()


def drag_over(page, text):
    """With the mouse, from the second character of a text to its last but one."""
    start, end = page.evaluate(
        """(text) => {
          const source = document.querySelector(".text");
          const walker = document.createTreeWalker(source, NodeFilter.SHOW_TEXT);
          while (!walker.nextNode().data.includes(text));
          const at = walker.currentNode.data.indexOf(text);
          return [at + 1, at + text.length - 1].map((offset) => {
            const range = new Range();
            range.setStart(walker.currentNode, offset);
            const box = range.getBoundingClientRect();
            return [box.x, box.y + box.height / 2];
          });
        }""",
        text,
    )
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def saved(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    download.value.save_as("labels.jsonl")
    return [json.loads(it) for it in Path("labels.jsonl").read_bytes().splitlines()]


def field(page, path):
    return page.get_by_label(path, exact=True)


def test_a_label_and_a_span_are_corrected_saved_and_learned(page, cli, tmp_path):
    expect(page.locator("mark")).to_have_text(["Ada Lovelace"])
    assert MARKUP in page.locator(".text").inner_text() and "private" not in page.content()
    page.get_by_role("button", name="delivery").click()
    for path, text, value in ("/name", *["Grace Hopper"] * 2), ("/day", "May 2027", "2027-05-04"):
        field(page, path).click()
        drag_over(page, text)
        expect(field(page, path)).to_have_value(value)
    page.reload()
    expect(page.locator("mark")).to_have_text(["Grace Hopper", "4 May 2027"])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    first, second = saved(page)
    right = {"desk": "delivery", "name": "Grace Hopper", "day": "2027-05-04"}
    assert [first["value"], second["value"]] == [
        json.loads(ANSWERS[0]) | right,
        json.loads(ANSWERS[1]),
    ]

    model = "--model", tiny_model(tmp_path / "tiny.gguf"), "--threads", 1, "--context", 4096
    options = *SCHEMA, *model, "--max-tokens", 100, "--on-limit", "close"
    for flags in (), PROMPT:
        assert cli("learn", "labels.jsonl", *flags, *options, "-o", "task.json").status == 0
        rows = lr.Learned.load("task.json")._contents.rows
        assert (rows[0].prompt[0]["content"], rows[0].label) == (
            f"Ticket: {TEXTS[0]}",
            first["value"],
        )
    assert cli("evaluate", "labels.jsonl", *options).status == 0
    assert cli("batch", "in.csv", *PROMPT, *options, "--examples", "labels.jsonl").status == 0


def test_all_can_be_done_with_the_keyboard_and_only_what_fits_is_saved(page):
    page.keyboard.press("2")
    field(page, "/name").fill("race Hop")
    field(page, "/total").fill("-1")
    page.keyboard.press("Enter")
    problems = page.locator(".problem:not(:empty)")
    expect(problems).to_have_text(["The text does not have this.", "The lower limit is 0."])
    field(page, "/name").fill("grace  hopper")
    field(page, "/total").fill("19.90")
    field(page, "Add to /items").press("Enter")
    page.keyboard.type("tea")
    page.keyboard.press("Enter")
    field(page, "/day").fill("2027-02-30")
    (row,) = saved(page)
    assert row["value"] == {
        "desk": "delivery",
        "name": "Grace Hopper",
        "day": None,
        "items": ["tea"],
        "total": 19.9,
    }
    assert b"19.90" in Path("labels.jsonl").read_bytes()
    expect(page.get_by_role("status")).to_contain_text("Left out 1")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#count")).to_have_text("1 of 2 reviewed")


def test_undo_goes_back_to_a_row_that_was_accepted(page):
    page.keyboard.press("Enter")
    page.keyboard.press("u")
    expect(page.locator("#count")).to_have_text("0 of 2 reviewed")
    expect(field(page, "/name")).to_have_value("Ada Lovelace")


def test_a_union_has_the_fields_of_the_branch_that_is_picked(batch, visit):
    def branch(kind, key):
        members = {"kind": {"const": kind}, key: {"type": "integer"}}
        return {"type": "object", "properties": members, "required": [*members]}

    Path("s.json").write_text(json.dumps({"anyOf": [branch("cat", "lives"), branch("dog", "age")]}))
    script = answering(*['{"kind": "cat", "lives": 9}'] * 3)
    assert batch("--review", "page.html", script=script, constraint=SCHEMA).status == 0
    page = visit()
    page.keyboard.press("2")
    expect(page.locator("#state")).to_have_text("unfinished")
    field(page, "/age").fill("3")
    assert saved(page) == [
        {"id": 1, "text": "a", "prompt": "a", "value": {"kind": "dog", "age": 3}}
    ]


def test_a_rows_picture_is_shown_and_saved_with_its_label(cli, visit, tmp_path):
    files = tiny_model(tmp_path / "a", "gemma3"), tiny_projector(tmp_path / "b", "gemma3")
    options = "--model", files[0], "--mmproj", files[1], "--choice", "warm", "--choice", "cold"
    Path("in").mkdir()
    for colour in "red", "blue":
        Path(f"in/{colour}.png").write_bytes(picture(colour))
    assert cli("batch", "in", *options, "--review", "page.html").status == 0
    page = visit()
    expect(page.get_by_role("img")).to_have_js_property("naturalWidth", 96)
    for key in "1", "Enter", "2":
        page.keyboard.press(key)
    assert {it["value"] for it in saved(page)} == {"warm", "cold"}
    assert cli("learn", "labels.jsonl", *options, "-o", "task.json").status == 0
    assert cli("batch", "in", *options, "--learned", "task.json").status == 0
    assert cli("batch", "in", *options, "--examples", "labels.jsonl").status == 0


def test_clicking_a_field_scrolls_to_its_span(page):
    page.keyboard.press("j")
    lamp = page.locator("mark", has_text="lamp")
    expect(lamp).not_to_be_in_viewport()
    field(page, "/items/0").click()
    expect(lamp).to_be_in_viewport()


def test_doubtful_rows_come_first_and_only_those_in_view_are_drawn(batch, visit):
    Path("in").write_text("".join(f"row {it}\n" for it in range(80)))
    batch()
    results = [json.loads(it) for it in Path("out").read_text().splitlines()]
    for number, result in enumerate(results):
        result |= {"confidence": {"": 0.2 if number == 40 else 0.9}, "needs_review": number == 70}
    Path("out").write_text("".join(f"{json.dumps(it)}\n" for it in results))
    assert batch("--review", "page.html").status == 0
    ids = visit().locator(".row b").all_inner_texts()
    assert ids[:3] == ["71", "41", "1"] and len(ids) < 30


def test_another_file_is_never_replaced(batch):
    Path("page.html").write_text("<p>Mine</p>")
    batch("--review", "page.html").assert_refused("is not a review page")
    batch("--review", "out").assert_refused("--review needs a file of its own")
