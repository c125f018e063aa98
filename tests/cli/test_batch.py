"""Batches against a scripted server that answers each prompt with the prompt in capitals."""

import gc
import itertools
import json
import resource
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest

from llamarail._cli.batch import answers
from tests.support.batches import CAPITALS, records, shout, values
from tests.support.fake_server import fake_llama_server, llama_messages
from tests.support.servers import free_port

PROBE = "Say OK."
FROZEN = Path(__file__).parent / "version-1"


def write_rows(*rows):
    Path("in").write_text("\n".join(it if isinstance(it, str) else json.dumps(it) for it in rows))


def test_ids_are_kept_and_default_to_the_rows_number(batch):
    chat = [{"role": "user", "content": "c"}]
    odd = '"\n\u2028\ud800'
    write_rows(
        {"id": odd, "prompt": "a\u2028\n"}, "", {"prompt": "b"}, {"id": 2, "messages": chat}, '"d"'
    )
    assert batch().status == 0
    assert [(it["id"], it["value"]) for it in records()] == [
        (odd, "A\u2028\n"),
        (2, "B"),
        (2, "C"),
        (4, "D"),
    ]


def test_other_field_names(batch):
    write_rows({"key": "k", "body": "a"})
    batch().assert_refused('in, line 1: the row has no "prompt"', "--prompt-field")
    assert not Path("out").exists()
    batch("--prompt-field", "body", "--id-field", "key")
    assert [(it["id"], it["value"]) for it in records()] == [("k", "A")]


def test_standard_input_to_standard_output(batch):
    result = batch(source="-", output=None, stdin="é\r\n\r\n{b}".encode("utf-16"))
    assert [json.loads(line)["value"] for line in result.out.splitlines()] == ["É", "{B}"]


def test_json_values_keep_every_digit_on_one_line(batch):
    Path("s.json").write_text('{"type": "array"}')
    Path("in").write_text("x")
    text = "[\n0.10000000000000000001]"
    batch(
        constraint=("--schema", "s.json", "--whitespace", "flexible"),
        script=lambda exchange: exchange.stream(llama_messages(text)),
    )
    assert '"value": [ 0.10000000000000000001], ' in Path("out").read_text()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("in", b"\n \n", "in: there are no prompts"),
        ("in", b"caf\xc3\xa9\ncaf\xe9\n", "in, line 2: this is not UTF-8"),
        ("in", b'[\n{"prompt": "a"}\n]', "one JSON document"),
        ("in", b'{\n"prompt": "a"\n}', "one JSON document"),
        ("in", b'# Monday\n{"prompt": "a"}', "in, line 2: this looks like JSON"),
        ("in.xlsx", b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        ("in.jsonl", b"plain text\n", "in.jsonl, line 1, column 1"),
    ],
)
def test_a_fault_of_the_whole_input_is_refused_before_any_work(batch, name, data, cause):
    Path(name).write_bytes(data)
    batch(source=name).assert_refused(cause)
    assert not batch.asked and not Path("out").exists()


def test_rows_that_fail_are_recorded_and_the_rest_go_on(batch):
    def script(exchange):
        prompt = exchange.body["prompt"]
        if prompt == "long":
            exchange.reply({"error": {"message": "too long"}}, 400)
        elif prompt == "cut":
            exchange.stream(llama_messages("CU", stop_type="limit"))
        elif prompt == "poison":
            exchange.stream([], cut=True)
        else:
            exchange.stream(llama_messages(prompt))

    prompts = ["long", "cut", "lower", "poison", "", 7]
    write_rows(*({"prompt": it} for it in prompts), "{oops", '{"id": 1e999}', {"prompt": "OK"})
    result = batch(script=script)
    assert result.status == 1 and result.err.endswith("9 rows in out, 8 failed\n")
    assert "the first row to fail has id 1: llama-server" in result.err
    errors = [record["error"] for record in records()[:-1]]
    kinds = ["BackendError", "TruncatedError", "OutputError", "BackendError"] + ["InputError"] * 4
    assert [error["type"] for error in errors] == kinds
    assert errors[0]["message"].endswith("too long") and errors[1]["text"] == "CU"
    assert errors[6]["message"].startswith("in, line 7, column 2")
    assert values()[-1] == "OK"
    assert Counter(batch.asked) == {"long": 1, "cut": 1, "lower": 1, "poison": 4, "OK": 1, PROBE: 1}
    assert (batch().status, batch.asked) == (1, [])


def test_reuse_redoes_only_the_rows_that_failed_or_changed(batch):
    batch(script=lambda it: it.reply("no", 400) if it.body["prompt"] == "a" else shout(it))
    Path("in").write_text("a\nb\nx\nd")
    assert batch("--reuse", "out", output="second").status == 0
    assert (values("second"), batch.asked) == (["A", "B", "X", "D"], ["a", "x", "d"])
    batch("--reuse", "in", output="third").assert_refused("in is not the output of a batch")


def test_it_resumes_from_a_cut_at_any_byte(batch):
    Path("in").write_text("é\nb\n")
    batch()
    whole = Path("out").read_bytes()
    first_end, accent = whole.index(b"\n"), whole.index("É".encode())
    cuts = {0, 1, 9, 40, accent + 1, first_end - 1, first_end, first_end + 1, first_end + 3}
    for cut in sorted(cuts | {len(whole) - 2}):
        Path("out").write_bytes(whole[:cut])
        assert batch().status == 0
        assert Path("out").read_bytes() == whole
        assert batch.asked == (["é", "b"] if cut < first_end else ["b"])
    Path("out").write_bytes(whole[: first_end + 1] + bytes(50))  # As a power cut leaves it.
    batch()
    assert Path("out").read_bytes() == whole


def test_it_resumes_after_the_input_was_saved_again_and_extended(batch):
    batch()
    Path("in").write_bytes("a\r\n\r\nb\r\nc\r\nd".encode("utf-16"))
    Path("out").write_bytes(b"\xef\xbb\xbf" + Path("out").read_bytes().replace(b"\n", b"\r\n"))
    assert (batch().status, batch.asked) == (0, ["d"])
    assert json.loads(Path("out").read_bytes().splitlines()[3])["value"] == "D"


@pytest.mark.parametrize(
    ("prompts", "constraint", "cause"),
    [
        (
            "a\nb\nc\nd",
            ("--regex", "[A-Z]"),
            "out, line 1: this was written under another constraint",
        ),
        ("a\nx\nc\nd", CAPITALS, "out, line 2: this is not the result for line 2"),
        ("b\na\nc\nd", CAPITALS, "out, line 1: this is not the result for line 1"),
        ("a\nb", CAPITALS, "out, line 3: the input has fewer rows"),
    ],
)
def test_it_refuses_to_resume_another_job(batch, prompts, constraint, cause):
    batch()
    before = Path("out").read_bytes() + b'{"id": 4, "sta'
    Path("out").write_bytes(before)
    Path("in").write_text(prompts)
    batch(constraint=constraint).assert_refused(cause)
    assert (Path("out").read_bytes(), batch.asked) == (before, [])


@pytest.mark.parametrize(
    "content", [b"notes", b"notes\n", b'{"id": 1, "name": "Ann"}', b'{"id": 1}\n', b"\0\0", b"\xff"]
)
def test_an_unrelated_file_is_never_touched(batch, content):
    Path("out").write_bytes(content)
    batch().assert_refused("out, line 1: this is not a result of llamarail batch")
    assert Path("out").read_bytes() == content


def test_the_input_cannot_be_the_output(batch):
    batch(output="./in").assert_refused("both an input and the output")


@pytest.mark.parametrize(
    "constraint",
    [
        ("--regex", "[^a-z]+"),
        ("--choice", "1", "--choice", "2", "--choice", "É"),
        ("--schema", FROZEN / "schema.json", "--whitespace", "compact"),
        ("--type", "builtins:int"),
        ("--gbnf", FROZEN / "grammar.gbnf"),
    ],
    ids=lambda words: words[0][2:],
)
def test_version_1_outputs_resume_for_ever(batch, constraint):
    """Users keep these files. Never write the samples again to make this test pass."""
    saved = (FROZEN / f"{constraint[0][2:]}.jsonl").read_bytes()
    Path("out").write_bytes(saved)
    Path("in").write_bytes((FROZEN / "input.jsonl").read_bytes() + b'{"prompt": "2"}')
    batch(constraint=constraint)
    assert batch.asked == ["2"]
    assert Path("out").read_bytes().startswith(saved) and len(records()) == 5


def test_version_1_resumes_a_model_and_rows_that_it_judged_otherwise(batch):
    """The first release refused the first two rows, and took the third."""
    saved = (FROZEN / "orders.jsonl").read_bytes()
    Path("out").write_bytes(saved)
    Path("in").write_bytes((FROZEN / "orders-input.jsonl").read_bytes() + b'{"prompt": "e"}')
    Path("orders.py").write_bytes((FROZEN / "orders.py").read_bytes())
    batch(constraint=("--type", "orders:Order"))
    assert batch.asked == ["e"]
    assert Path("out").read_bytes().startswith(saved) and len(records()) == 5


def test_nan_costs_a_row_only_where_it_is_used(batch):
    write_rows(
        '{"id": "a", "text": "a", "score": NaN, "more": [-Infinity]}',
        '{"id": "b", "text": NaN}',
        '{"id": NaN, "text": "c"}',
    )
    batch("--prompt", "<{text}>")
    assert [(it["id"], it.get("value")) for it in records()] == [
        ("a", "<A>"),
        ("b", None),
        (3, None),
    ]
    assert records()[1]["error"]["message"] == 'in, line 2: "text" holds NaN'


def test_a_prompt_is_filled_from_keys_or_from_a_line(batch):
    write_rows({"a.b: c": "{n}", "n": 7}, {"a.b: c": None, "n": [True]}, {"m": 1})
    batch("--prompt", "-{{{a.b: c}}} {n}")
    assert batch.asked == ["-{{n}} 7", "-{} [true]"]
    assert 'no "a.b: c" (its keys are "m")' in records()[2]["error"]["message"]
    Path("in").write_text("a, b")
    batch("--prompt", "Say {text}", "--input-format", "text", output="second")
    assert batch.asked == ["Say a, b"]


def test_a_prompt_reaches_nested_keys(batch):
    write_rows(
        {"user": {"name": "a", "id": 7}, "tags": [{"x.y": "b"}]},
        {"user.name": "c", "user": {"name": "no", "id": 8}, "tags": None},
        {"user": {"name": "d", "id": 9}, "tags": []},
    )
    batch("--prompt", "{user.name} {tags[0].x.y} {tags.0.x.y}", "--id-field", "user.id")
    assert batch.asked == ["a b b", "c  "] and [it["id"] for it in records()] == [7, 8, 9]
    assert 'no "tags[0].x.y"' in records()[2]["error"]["message"]


def test_reading_a_large_file_shows_progress(cli, monkeypatch):
    clock = itertools.count()  # Each look at it takes a second.
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    Path("in").write_bytes(b"a\n" * 9000 + b"\xff")
    result = cli("batch", "in", *CAPITALS, "--model", "never-opened.gguf")
    assert "reading: 1 rows" in result.err and "line 9001" in result.err


def test_a_later_version_is_named(batch):
    Path("out").write_text('{"id": 1, "stamp": "3:x"}\n')
    batch().assert_refused("a later release")


def test_a_second_run_on_the_same_output_is_refused(batch):
    second = []

    def script(exchange):
        if not second:
            words = ["batch", "in", *CAPITALS, "--server", f"127.0.0.1:{free_port()}", "-o", "out"]
            command = [sys.executable, "-m", "llamarail", *words]
            second.append(subprocess.run(command, capture_output=True, text=True))
        shout(exchange)

    batch(script=script)
    assert second[0].stderr == "llamarail: error: out: another batch is writing to it\n"
    assert values() == ["A", "B", "C"]


def test_a_full_disk_leaves_whole_lines_and_resumes(batch):
    batch(output="whole")
    first_line = Path("whole").read_bytes().splitlines(keepends=True)[0]
    limit = (len(first_line) + 20,) * 2
    with fake_llama_server(shout) as url:
        words = ["batch", "in", *CAPITALS, "--server", url, "--no-describe", "-q", "-o", "out"]
        done = subprocess.run(
            [sys.executable, "-B", "-m", "llamarail", *words],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
            capture_output=True,
            text=True,
        )
    assert "error: out: File too large; 1 of 3 rows are in out" in done.stderr
    assert Path("out").read_bytes() == first_line
    assert (batch().status, values()) == (0, ["A", "B", "C"])


def test_every_slot_stays_busy_behind_a_slow_row(batch):
    Path("in").write_text("\n".join(map(str, range(32))))
    others_together, last_asked = threading.Barrier(3, timeout=20), threading.Event()

    def script(exchange):
        number = int(exchange.body["prompt"])
        if number == 0:
            assert last_asked.wait(20)
        elif number == 31:
            last_asked.set()
        else:
            others_together.wait()
        shout(exchange)

    assert batch("--retries", 0, script=script, slots=4).status == 0
    assert values() == [str(number) for number in range(32)]


def test_passing_faults_are_retried_with_growing_delays(batch, monkeypatch):
    statuses, delays = [503, 429, 500, 502], []

    def script(exchange):
        return exchange.reply("busy", statuses.pop()) if statuses else shout(exchange)

    monkeypatch.setattr(answers, "sleep", delays.append)
    result = batch(script=script)
    assert (result.status, values()) == (0, ["A", "B", "C"])
    assert len(delays) == 4 and delays == sorted(delays) and delays[3] > 4 * delays[0]
    assert result.err.count("trying again") == 1


FAULTS = {
    "500": lambda exchange: exchange.reply("no", 500),
    "502": lambda exchange: exchange.reply("no", 502),
    "524": lambda exchange: exchange.reply("no", 524),
    "hangs up": lambda exchange: None,
    "cut stream": lambda exchange: exchange.stream([], cut=True),
    "silence": lambda exchange: exchange.rfile.read(1),
}
REFUSALS = {str(it): lambda exchange, it=it: exchange.reply("no", it) for it in (401, 503)}


@pytest.mark.parametrize("retries", [0, 8])
@pytest.mark.parametrize("fault", [it for it in FAULTS if it != "silence"])
@pytest.mark.parametrize("poison", "ac")
def test_a_row_that_alone_upsets_the_server_fails_alone(batch, poison, fault, retries):
    def script(exchange):
        (FAULTS[fault] if exchange.body["prompt"] == poison else shout)(exchange)

    batch("--retries", retries, script=script)
    assert values() == [None if it == poison else it.upper() for it in "abc"]


def test_a_server_that_answers_only_a_tiny_request_is_still_out(batch):
    def script(exchange):
        is_answered = len(batch.asked) == 1 or exchange.body["prompt"] == PROBE
        (shout if is_answered else FAULTS["500"])(exchange)

    assert (batch(script=script).status, values()) == (1, ["A"])


def test_an_outage_that_shows_while_a_prompt_is_rendered_fails_no_row(cli):
    def script(exchange):
        exchange.server.script = FAULTS["500"]
        shout(exchange)

    Path("in").write_text("a\nb")
    with fake_llama_server(script) as url:
        cli("batch", "in", *CAPITALS, "--no-describe", "--server", url, "-o", "out", "--retries", 0)
    assert values() == ["A"]


@pytest.mark.parametrize("fault", FAULTS | REFUSALS)
def test_a_server_that_stays_away_stops_the_batch_and_fails_no_row(batch, fault):
    def script(exchange):
        (shout if exchange.body["prompt"] == "a" else (FAULTS | REFUSALS)[fault])(exchange)

    timeout = ("--timeout", 1) if fault == "silence" else ()
    result = batch("--retries", 1, *timeout, script=script, slots=2)
    assert result.status == 1 and "1 of 3 rows are in out, and the same command" in result.err
    assert (batch().status, values()) == (0, ["A", "B", "C"])


def test_memory_does_not_grow_with_the_file(cli, request):
    def answer(exchange):
        gc.collect()  # httpx leaves each request in a cycle, which would be freed at random times.
        exchange.stream(llama_messages("A"))

    def peak(rows):
        Path("in").write_text(("x" * 50_000 + "\n") * rows)
        with fake_llama_server(answer, slots=2) as url:
            tracemalloc.start()
            result = cli("batch", "in", *CAPITALS, "--server", url, "-o", f"out{rows}")
            size = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert f"{rows}/{rows}" in result.err  # The progress bar.
        return size

    peak(1)  # Imports and compiles.
    gc.freeze()  # Each collection then skips what was there before, and is quick.
    request.addfinalizer(gc.unfreeze)
    assert peak(50) - peak(10) < 40 * 50_000 / 2


def test_a_quote_comes_from_the_row_and_never_from_the_words_round_it(cli):
    Path("in.csv").write_text("id,Body\n1,Jane Doe wrote.\n2,The printer is jammed.\n")
    Path("schema.json").write_text('{"type": "string", "x-quote": true}')
    words = ("--schema", "schema.json", "--prompt", "Who, such as Jane Doe? {Body}", "-o", "out")
    with fake_llama_server(lambda it: it.stream(llama_messages('"Jane Doe"'))) as url:
        cli("batch", "in.csv", *words, "--instruction", "Jane Doe, say.", "--server", url)
    first, second = map(json.loads, Path("out").read_text().splitlines())
    assert first["value"] == "Jane Doe" and "error" in second
