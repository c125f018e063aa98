import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import llamarail as lr
from llamarail._cli.arguments import build_parser
from tests.support.fake_server import fake_llama_server, llama_messages
from tests.support.servers import free_port

COMMAND = [sys.executable, "-m", "llamarail"]
SCHEMA = {
    "type": "object",
    "properties": {"é": {"type": "integer", "minimum": 0, "maximum": 9}},
    "required": ["é"],
}
MODELS = """
from pydantic import BaseModel, field_validator
print("importing")

class Pet(BaseModel):
    legs: int

    @field_validator("legs")
    @classmethod
    def even(cls, legs):
        assert legs % 2 == 0, "legs come in pairs"
        return legs
"""


@pytest.fixture
def schema(cli):
    Path("s.json").write_text(json.dumps(SCHEMA))
    return "s.json"


@pytest.fixture(params=["--model", "--server", "--ollama"])
def model_flags(request, monkeypatch):
    if request.param == "--model":
        return "--model", request.getfixturevalue("model_path"), "--threads", 1
    if request.param == "--server":
        return "--server", request.getfixturevalue("llama_server")
    monkeypatch.setenv("OLLAMA_HOST", request.getfixturevalue("ollama_host"))
    return "--ollama", "smollm2"


def test_export_writes_what_the_library_gives(cli, schema):
    compact = lr.json_schema(SCHEMA, whitespace="compact")
    assert cli("export", "--schema", schema, "--whitespace", "compact").out == compact.to_gbnf()
    result = cli("export", "--regex", r"-?\d+", "--format", "ollama", "-o", "out.json")
    assert (result.status, result.out, result.err) == (0, "", "")
    assert json.loads(Path("out.json").read_text()) == lr.regex(r"-?\d+").to_ollama_format()


@pytest.mark.parametrize(
    "document",
    [
        SCHEMA,
        {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
        {"type": "function", "function": {"name": "n", "parameters": SCHEMA}},
    ],
)
def test_a_schema_from_windows_or_in_an_envelope(cli, document):
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n\r\n")
    Path("схема.json").write_bytes(text.encode("utf-16"))
    assert cli("check", '{"é": 9}', "--schema", "схема.json").status == 0
    assert cli("check", '{"é": 10}', "--schema", "схема.json").status == 1


def test_a_grammar_from_windows(cli):
    Path("g.gbnf").write_bytes('\ufeff# é\r\n\r\nroot ::= "é" n\r\nn ::= [0-9]'.encode())
    assert cli("check", "é1", "--gbnf", "g.gbnf").out == "matches\n"


def test_a_lark_grammar_is_exported_as_gbnf(cli):
    Path("g.lark").write_text('start: "é" ("0".."9")~2')
    assert lr.gbnf(cli("export", "--lark", "g.lark").out).matches("é12")
    cli("export", "--lark", "g.lark", "-o", "g.lark").assert_refused("both an input and")
    cli("export", "--gbnf", "g.lark").assert_refused("--lark")


def test_a_failed_export_keeps_the_old_file(cli, schema):
    Path("out").write_text("old")
    cli("export", "--regex", "(", "-o", "out").assert_refused()
    cli("export", "--schema", schema, "-o", f"./{schema}").assert_refused("both an input and")
    assert (Path("out").read_text(), json.loads(Path(schema).read_text())) == ("old", SCHEMA)


def test_a_warning_is_one_line_on_standard_error(cli):
    Path("s.json").write_text('{"type": "integer", "multipleOf": 97}')
    result = cli("export", "--schema", "s.json", "--format", "ollama")
    assert re.fullmatch("llamarail: warning: Ollama will not enforce .*\n", result.err)
    assert result.status == 0 and json.loads(result.out)


def test_check_says_where_and_what_was_expected(cli):
    result = cli("check", "é1x", "--regex", "é[0-9]{2}")
    assert (result.status, result.err) == (1, "")
    assert result.out == "no match: at character 2, expected '0' to '9' but found 'x'\n"
    assert "(line 2, column 2)" in cli("check", "--regex", "a\nbc", stdin=b"a\nbx\n").out


@pytest.mark.parametrize(
    ("pattern", "data", "status"),
    [("a", b"a\n", 0), ("a", b"a\r\n", 0), ("a\n", b"a\n", 0), ("a", b"a\n\n", 1), ("a?", b"", 0)],
)
def test_check_forgives_one_last_line_break(cli, pattern, data, status):
    Path("text").write_bytes(data)
    assert cli("check", "--regex", pattern, "--file", "text").status == status
    assert cli("check", "--regex", pattern, stdin=data).status == status


def test_json_options_reach_the_constraint(cli, schema):
    text = '{"é":1,"x":2}'
    assert cli("check", text, "--schema", schema, "--whitespace", "compact").status == 1
    assert (
        cli("check", text, "--schema", schema, "--whitespace=compact", "--extra-keys").status == 0
    )
    Path("set.json").write_text('{"type": "array", "uniqueItems": true, "contains": {"const": 1}}')
    cli("check", "[1, 2]", "--schema", "set.json").assert_refused("set.json", "uniqueItems")
    assert cli("check", "[1, 2]", "--schema", "set.json", "--no-strict").status == 0
    assert cli("check", "[1, 1]", "--schema", "set.json", "--no-strict").status == 1


def test_key_order_reaches_the_check_and_leaves_the_export_alone(cli):
    Path("pair.json").write_text('{"properties": {"a": {}, "b": {}}, "required": ["a"]}')
    pair, swapped = ("--schema", "pair.json"), '{"b": 1, "a": 2}'
    assert cli("check", swapped, *pair).status == 1
    assert cli("check", swapped, *pair, "--key-order", "any").status == 0
    assert cli("check", '{"b": 1}', *pair, "--key-order", "any").status == 1
    assert cli("export", *pair, "--key-order", "any").out == cli("export", *pair).out
    cli("check", "a", "--regex", "a", "--key-order", "declared").assert_refused("--key-order")


@pytest.mark.parametrize(
    "reference", ["pets:Pet", "pets.py:Pet", "app.pets:Pet", "app/pets.py:Pet"]
)
def test_a_type_is_found_from_the_current_folder(cli, reference):
    Path("app").mkdir()
    Path("app/pets.py" if "app" in reference else "pets.py").write_text(MODELS)
    assert cli("check", '{"legs": 4}', "--type", reference).out == "matches\n"
    refused = cli("check", '{"legs": 3}', "--type", reference)
    assert refused.status == 1 and "legs come in pairs" in refused.out


ASK = ["generate", "Hi", "--regex", "a"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "required: COMMAND"),
        (["exprot"], "invalid choice"),
        (["export"], "--regex --choice --schema --type --gbnf --lark"),
        (["export", "--regex"], "expected one argument"),
        (["export", "--regex", "a", "--gbnf", "g"], "not allowed with"),
        (["export", "--regex", "a", "--regex", "b"], "--regex: it is given twice"),
        (["export", "--regex", "a("], "position"),
        (["export", "--regex", "\udcff"], "not valid UTF-8"),
        (["export", "--regex", "a", "--extra-keys"], "need --schema or --type"),
        (["export", "--regex", "a", "-o", "absent/out"], "absent/out: No such file"),
        (["export", "--regex", "a", "-o", "."], "Is a directory"),
        (["export", "--choice", "yes", "no"], "a --choice of its own"),
        (["export", "--schema", "absent.json"], "absent.json: No such file"),
        (["export", "--schema", "."], "Is a directory"),
        (["export", "--schema", '{"type": "string"}'], "No such file"),
        (["export", "--schema", "broken.py"], "broken.py, line 1, column 1"),
        (["export", "--schema", "list.json"], "list.json: a JSON Schema is an object"),
        (["export", "--gbnf", "broken.py"], "broken.py: "),
        (["export", "--type", "Pet"], "MODULE:NAME"),
        (["export", "--type", "absent:Pet"], "No module named 'absent'"),
        (["export", "--type", "broken:Pet"], "SyntaxError"),
        (["export", "--type", "quits:Pet"], "SystemExit"),
        (["export", "--type", "json:Pet"], "defines no 'Pet'"),
        (["export", "--type", "json:__name__"], "not a type"),
        (["export", "--type", "json:JSONDecoder"], "json:JSONDecoder"),
        (["check", "--schema", "-"], "only one of the inputs"),
        (ASK, "--model --server --ollama"),
        ([*ASK, "--model", "absent.gguf"], "no model file at absent.gguf"),
        ([*ASK, "--model", "list.json", "--api-key", "k"], "--api-key does not apply"),
        ([*ASK, "--model", "list.json", "--max-tokens", "0"], "max_tokens must be at least 1"),
        ([*ASK, "--model", "list.json", "--temperature", "nan"], "temperature"),
        ([*ASK, "--model", "list.json", "--threads", "0"], "--threads"),
        ([*ASK, "--server", "ftp://x"], "not a server's address"),
        ([*ASK, "--server", "x.invalid", "--threads", "2"], "--threads does not apply"),
        ([*ASK, "--server", "x.invalid", "--on-limit", "close"], "needs --model"),
        (["explain", *ASK[1:], "--server", "x.invalid"], "explain shows the masks"),
    ],
)
def test_a_mistake_gives_one_line(cli, words, cause):
    Path("broken.py").write_text("def (")
    Path("quits.py").write_text("raise SystemExit(0)")
    Path("list.json").write_text("[1]")
    cli(*words).assert_refused(cause)


def test_a_failing_model_gives_one_line(cli):
    Path("junk.gguf").write_text("not a model")
    cli(*ASK, "--model", "junk.gguf").assert_refused("junk.gguf", status=1)
    cli(*ASK, "--server", f"127.0.0.1:{free_port()}").assert_refused("cannot reach", status=1)


def test_generate(cli, schema, model_flags):
    result = cli("generate", "-", "--schema", schema, "--system", "Hi", *model_flags, stdin=b"One.")
    assert (result.status, result.err) == (0, "")
    assert re.fullmatch(r'\{"é": \d\}\n', result.out)

    words = ["generate", "Why is the sky blue?", "--regex", r"\d{9}", "--no-describe", *model_flags]
    result = cli(*words, "--stream", "--thinking-budget", 4)
    assert re.fullmatch(r"\d{9}\n", result.out) and result.err.startswith("llamarail: thoughts: ")
    cli(*words, "--max-tokens", 3).assert_refused("max_tokens=3", status=1)


def test_a_stream_that_fails_ends_its_line(cli):
    cut_off = llama_messages("a", "b", stop_type="limit")
    with fake_llama_server(lambda exchange: exchange.stream(cut_off)) as url:
        result = cli("generate", "Hi", "--regex", "abc", "--server", url, "--stream")
    assert (result.status, result.out) == (1, "ab\n")


def test_explain_shows_forced_allowed_and_overridden(cli, model_path):
    words = ["explain", "Tell a story.", "--no-describe", "--model", model_path, "--threads", 1]
    result = cli(*words, "--regex", r"[0-9] little pigs went home\.")
    lines = result.out.splitlines()
    assert (result.status, lines[0].split()) == (
        0,
        ["step", "token", "allowed", "probability", "note"],
    )
    assert re.fullmatch(r" +1  '\d' +10 +0\.\d{3}  overrode '.+'", lines[1])
    assert re.fullmatch(r" +2  ' little' +\d+ +1\.000  forced", lines[2])
    assert re.fullmatch(r"text: \d little pigs went home\.", lines[-2])
    assert lines[-1] == "7 tokens: 6 forced, 1 overridden"

    cut = cli(*words, "--regex", r"\d{9}", "--max-tokens", 2)
    assert cut.status == 1 and "2 tokens: 0 forced" in cut.out and "max_tokens=2" in cut.err


def test_the_installed_command_works_in_an_ascii_locale():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [Path(sys.executable).with_name("llamarail"), "check", "é", "--regex", "ü"]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert "expected 'ü' but found 'é'" in done.stdout.decode()


def test_a_closed_pipe_is_silent():
    source, sink = os.pipe()
    os.close(source)
    done = subprocess.run([*COMMAND, "export", "--regex", "a"], stdout=sink, stderr=subprocess.PIPE)
    os.close(sink)
    assert (done.returncode, done.stderr) == (141, b"")


def test_messages_never_reach_standard_output():
    command = [*COMMAND, "export", "--regex", "("]
    done = subprocess.run(command, stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (2, b"")


def test_ctrl_c_gives_one_line():
    asked, finished = threading.Event(), threading.Event()
    with fake_llama_server(lambda _: (asked.set(), finished.wait(60))) as url:
        process = subprocess.Popen(
            [*COMMAND, *ASK, "--server", url],
            stderr=subprocess.PIPE,
            # A test run that was started in the background ignores the signal.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"llamarail: interrupted\n", 130)
        finished.set()


def test_the_reference_names_every_flag_and_no_other():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = set(re.findall(r"--[a-z-]+", "".join(command.format_help() for command in commands)))
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    assert set(re.findall(r"--[a-z][a-z-]+", page)) == flags | {"--version"}
