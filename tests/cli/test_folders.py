"""A batch over a folder of documents, and over cells that are too long for the context."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.batches import records, schema, table, values
from tests.support.documents import filler, scattered, write_pdf
from tests.support.fake_server import llama_messages

NAMES = {"type": "array", "items": {"type": "string", "x-quote": True}}


def listing(exchange):
    if len(prompt := exchange.body["prompt"]) > 3000:
        return exchange.reply({"error": "the request exceeds the available context size"}, 400)
    names = re.findall(r"Dr (\w+)", prompt)
    return exchange.stream(llama_messages(json.dumps({"names": names})))


@pytest.fixture
def folder(batch):
    Path("docs/old").mkdir(parents=True)
    write_pdf("docs/b.pdf", [["Dr Bo wrote."], ["Dr Cy signed."]])
    Path("docs/old/d.txt").write_text(scattered(["Dr Di came.", "Dr Ed left."], 9000))
    Path("docs/.DS_Store").write_bytes(b"\0")

    def run(*words, source="docs", **options):
        return batch(
            *words, script=listing, constraint=schema(names=NAMES), source=source, **options
        )

    return run


def test_each_file_is_a_row_and_one_that_cannot_be_read_fails_alone(folder):
    write_pdf("docs/c.pdf", [None])
    os.mkfifo("docs/pipe")
    assert folder("--table", "table.csv").status == 1
    pdf, scan, text, pipe = records()
    assert (pdf["id"], pdf["pages"]) == ("b.pdf", {"/names/0": 1, "/names/1": 2})
    assert (text["id"], text["value"]) == ("old/d.txt", {"names": ["Di", "Ed"]})
    assert (
        "every page is a scan" in scan["error"]["message"] and "no file" in pipe["error"]["message"]
    )
    header, first, *_ = table()
    assert header == ["file", "names", "names span", "error"]
    assert first[2] == "document[3:5] on page 1, document[17:19] on page 2"


def test_it_resumes_though_files_were_added_and_its_outputs_lie_in_the_folder(folder, batch):
    words, output = ("--table", "docs/table.csv", "--review", "docs/page.html"), "docs/out"
    assert folder(*words, output=output).status == 0
    Path("docs/a.md").write_text("Dr Al is new.")
    assert folder(*words, output=output).status == 0 and batch.asked == ["Dr Al is new."]
    assert [it["id"] for it in records(output)] == ["b.pdf", "old/d.txt", "a.md"]


def test_a_changed_file_is_named_and_the_others_can_be_reused(folder, batch):
    folder()
    Path("docs/b.pdf").unlink()
    Path("docs/a.txt").write_text("Dr Al is new.")
    folder().assert_refused("out, line 1: b.pdf is gone", "--reuse")
    assert folder("--reuse", "out", output="new").status == 0 and batch.asked == ["Dr Al is new."]


def test_one_pdf_and_a_prompt_round_it(folder, batch):
    assert folder("--prompt", "Who is in {file}? {document}", source="docs/b.pdf").status == 0
    assert values() == [{"names": ["Bo", "Cy"]}] and batch.asked[0].startswith("Who is in b.pdf?")
    folder("--prompt", "{Body}").assert_refused('no "Body"')
    folder("--sheet", "x").assert_refused("a folder takes no")


def test_a_cell_that_is_too_long_is_read_in_passages_under_its_prompt(folder, batch):
    body = f"Dr Bo came. {filler(9000)} Dr Cy left."
    Path("in.csv").write_text(f'Title,Body\nBy Dr Al,"  {body}"\nShort,Dr Di came.\n')
    words = "--prompt", "Title: {Title}\nBody: {Body}\nWho?", "--system", "Be brief."
    assert folder(*words, source="in.csv").status == 0
    long, short = records()
    assert (long["value"]["names"], short["value"]["names"]) == (["Al", "Bo", "Cy"], ["Di"])
    assert f"  {body}"[slice(*long["spans"]["/names/2"])] == "Cy"
    assert list(long["span_fields"].values()) == ["Title", "Body", "Body"]
    assert all(it.startswith("Be brief.\nTitle: ") and it.endswith("Who?") for it in batch.asked)
