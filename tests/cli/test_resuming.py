"""What a batch checks before it trusts an earlier run, and before it claims success."""

import os
import shutil
from pathlib import Path

import pytest

from llamarail._model_files import fingerprint
from tests.support.batches import CAPITALS, answering, records, schema, shout, table, values
from tests.support.fake_server import fake_llama_server
from tests.support.pictures import picture
from tests.support.servers import free_port
from tests.support.tiny_models import tiny_model, tiny_projector

HERE = Path(__file__).parent
PROMPT = ("--prompt", "{Subject}: {Body}")
NEW_ROWS = {".csv": b"11;new;row", ".jsonl": b'{"Subject": "new", "Body": "row"}'}


def resume(batch, folder, source, *words, new_row=None, **options):
    """Users keep these files. Never write the samples again to make a test pass."""
    shutil.copytree(HERE / folder, ".", dirs_exist_ok=True)
    source, output = Path(source), Path(source).with_suffix(".out")
    saved = output.read_bytes()
    source.write_bytes(source.read_bytes() + (new_row or NEW_ROWS[source.suffix]))
    batch(*words, source=source, output=output, **options)
    assert len(batch.asked) == 1 and output.read_bytes().startswith(saved)
    assert len(records(output)) == saved.count(b"\n") + 1
    assert "error:" not in batch(*words, source=source, output=output, **options).err
    assert not batch.asked


@pytest.mark.parametrize("source", ["tickets.csv", "numbers.jsonl"])
def test_the_last_outputs_of_version_1_resume(batch, source):
    resume(batch, "version-1-later", source, *PROMPT)


def test_version_1_resumes_with_a_source_field(batch):
    row = b'{"prompt": "Who?", "Body": "Bo"}'
    options = {"constraint": ("--schema", "quote.json"), "script": answering('"Bo"')}
    resume(
        batch, "version-1-later", "quotes.jsonl", "--source-field", "Body", new_row=row, **options
    )


def test_a_row_whose_picture_changed_is_not_taken_as_done(cli, tmp_path):
    Path("in.csv").write_text("Photo\na.png\n")
    Path("a.png").write_bytes(picture("red"))
    words = ["batch", "in.csv", "--image-field", "Photo", "--regex", "[ab]", "-o", "out", "-q"]
    words += ["--model", tiny_model(tmp_path / "m.gguf", "gemma3"), "--threads", 1]
    words += ["--mmproj", tiny_projector(tmp_path / "p.gguf", "gemma3")]
    assert cli(*words).status == cli(*words).status == 0
    Path("a.png").write_bytes(picture("blue"))
    cli(*words).assert_refused("this is not the result for line 2")


def test_version_2_outputs_resume_for_ever(batch):
    resume(batch, "version-2", "numbers.jsonl", *PROMPT)
    words = ["--system", "Be brief.", "--instruction", 1, "--examples", "examples.csv"]
    words += ["--locale", "en_GB", "--temperature", 0.5, "--seed", 7]
    resume(batch, "version-2", "tickets.csv", *PROMPT, *words, model="C:\\elsewhere\\a.gguf")


@pytest.mark.parametrize(
    "words",
    [
        ("--system", "a secret"),
        ("--instruction", "1"),
        ("--examples", "e.csv"),
        ("--locale", "de"),
        ("--temperature", 1),
        ("--top-k", 1),
        ("--top-p", 1),
        ("--min-p", 0),
        ("--repeat-penalty", 2),
        ("--seed", 0),
        ("--thinking-budget", 0),
    ],
    ids=lambda words: words[0],
)
def test_other_settings_are_refused_by_name(batch, words):
    Path("e.csv").write_text("prompt,value\nx,X")
    batch()
    before = Path("out").read_bytes()
    batch(*words).assert_refused(words[0], "--reuse out -o NEW")
    assert Path("out").read_bytes() == before


def test_settings_count_by_their_content_which_is_not_stored(batch):
    words = ("--system", "a secret", "--examples", "e.csv")
    Path("e.csv").write_text("prompt,value\nx,X")
    batch(*words)
    assert "secret" not in Path("out").read_text()
    Path("in").write_text("a\nb\nc\nd")
    Path("e.csv").write_text("prompt,value\nx,Y")
    batch(*words, model="b.gguf").assert_refused("settings: the model, --examples. ")
    Path("e.csv").write_text("value;prompt\r\nX;x\r\n")
    batch(*words[2:]).assert_refused("settings: --system. ")
    assert (batch(*words).status, len(batch.asked)) == (0, 1)


def test_speed_budget_and_spelled_out_defaults_still_resume(batch):
    batch("--max-tokens", 5)
    Path("in").write_text("a\nb\nc\nd")
    words = ["--max-tokens", 50, "--parallel", 2, "--timeout", 90, "--retries", 1, "--api-key", "k"]
    words += ["--temperature", 0, "--top-k", 40, "--seed", -1, "--on-limit", "raise"]
    assert (batch(*words).status, batch.asked) == (0, ["d"])


def test_an_output_made_with_reuse_says_what_it_kept_and_resumes(batch):
    batch(script=lambda it: it.reply("no", 400) if it.body["prompt"] == "b" else shout(it))
    result = batch("--seed", 1, "--reuse", "out", output="new")
    assert batch.asked == ["b"] and "2 rows kept the answers of other" in result.err
    first, _, last = (it["stamp"] for it in records())
    assert [it.get("reused") for it in records("new")] == [first, None, last]
    Path("in").write_text("a\nb\nc\nd")
    assert (batch("--seed", 1, output="new").status, values("new")) == (0, list("ABCD"))


def test_a_finished_batch_gives_its_table_with_the_server_gone(batch, cli):
    batch()
    words = ("--no-describe", "--server", f"127.0.0.1:{free_port()}", "--table", "table.csv")
    result = cli("batch", "in", *CAPITALS, "-o", "out", *words)
    assert (result.status, len(table())) == (0, 4) and "cannot tell whether" in result.err


def test_a_model_file_is_known_by_its_content(tmp_path):
    """The hash is part of the format."""
    weights = bytearray(bytes(range(251)) * 10_000)
    (tmp_path / "a").write_bytes(weights)
    assert fingerprint(tmp_path / "a")[:16] == "08b2e51000d83f79"
    weights[1_500_000:1_530_000] = bytes(30_000)
    (tmp_path / "a").write_bytes(weights)
    assert fingerprint(tmp_path / "a")[:16] != "08b2e51000d83f79"


@pytest.mark.parametrize("restarts", [True, False])
def test_a_server_that_changes_its_model_stops_the_batch(batch, cli, restarts):
    properties = {"model_path": "a.gguf"}

    def script(exchange):
        if exchange.body["prompt"] == "b" and properties.pop("model_path", None) and restarts:
            return
        shout(exchange)

    with fake_llama_server(script, properties=properties) as url:
        result = cli("batch", "in", *CAPITALS, "--no-describe", "--server", url, "-o", "out")
    assert result.status == 1 and "changed its model" in result.err
    assert not restarts or values() == ["A"]


def meanwhile(action, prompt):
    def script(exchange):
        if exchange.body["prompt"] == prompt:
            action()
        shout(exchange)

    return script


def test_an_input_that_is_saved_over_keeps_its_answers_and_is_reported(batch):
    script = meanwhile(lambda: Path("in").write_text("c\nb\na\n"), "c")
    batch("--table", "table.csv", script=script).assert_refused("in was changed while")
    assert table()[1:] == [[it, it.upper(), ""] for it in "abc"]


def test_an_input_that_grows_is_no_fault(batch):
    result = batch(script=meanwhile(lambda: Path("in").write_text("a\nb\nc\nd\n"), "a"))
    assert (result.status, values()) == (0, list("ABC")) and "in grew" in result.err


ACCIDENTS = {
    "replaced": lambda out: os.replace(shutil.copy(out, "copy"), out),
    "deleted": Path.unlink,
    "moved": lambda out: out.rename("elsewhere"),
    "emptied": lambda out: out.write_bytes(b""),
    "extended": lambda out: out.write_bytes(out.read_bytes() + b"\n"),
    "edited": lambda out: out.write_bytes(out.read_bytes().replace(b'"A"', b'"Z"')),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_an_output_that_is_touched_is_no_success_and_resumes(batch, accident):
    result = batch(script=meanwhile(lambda: ACCIDENTS[accident](Path("out")), "b"))
    result.assert_refused("out was replaced, removed or edited")
    assert "rows are in" not in result.err
    assert batch().status == 0 and Path("out").read_text().count('"value"') == 3


def test_numbers_keep_their_spelling_in_ids_and_prompts(batch):
    numbers = ["1.1", "1.10", "1E3", "12345678901234567890.5", "[0.10]", '{"N": 2.50}']
    Path("in").write_text("".join(f'{{"id": {it}}}\n' for it in numbers))
    batch("--prompt", "{id}")
    assert batch.asked == numbers
    lines = Path("out").read_text().splitlines()
    assert [line.partition(', "stamp"')[0] for line in lines] == [f'{{"id": {n}' for n in numbers]
    Path("in").write_text(Path("in").read_text().replace("1.10", "1.100"))
    batch("--prompt", "{id}").assert_refused("not the result for line 2")


def test_a_span_counts_in_the_cell_that_it_names(batch):
    quote = {"type": "string", "x-quote": True}
    constraint = schema(who=quote, what={"type": "array", "items": quote})
    options = {
        "constraint": constraint,
        "script": answering(*['{"who": "Ann", "what": ["figs"]}'] * 2),
    }
    Path("in.csv").write_text('Subject,Body\nFrom Ann,"  Two figs"')
    batch(*PROMPT, source="in.csv", **options)
    assert records()[0]["spans"] == {"/who": [5, 8], "/what/0": [6, 10]}
    assert records()[0]["span_fields"] == {"/who": "Subject", "/what/0": "Body"}
    Path("in").write_text("Ann has figs")
    batch("--instruction", "Look.", output="second", **options)
    assert records("second")[0]["spans"] == {"/who": [0, 3], "/what/0": [8, 12]}
    assert set(records("second")[0]["span_fields"].values()) == {"text"}
