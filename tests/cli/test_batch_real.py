"""Batches with the real model."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.batches import records, table
from tests.support.servers import new_llama_server


@pytest.mark.slow
def test_a_batch_survives_a_server_restart_and_a_killed_client(model_path, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    ids = [f"row-{number}" for number in range(40)]
    source.write_text("".join(json.dumps({"id": it, "prompt": it[4:]}) + "\n" for it in ids))
    output.touch()

    def wait_for_rows(count, client):
        while output.read_bytes().count(b"\n") < count:
            assert client.poll() is None
            time.sleep(0.02)

    with new_llama_server(model_path, tmp_path) as server:
        command = [sys.executable, "-m", "llamarail", "batch", source, "-o", output, "-q"]
        command += ["--regex", "[0-9]", "--no-describe", "--server", server.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
            try:
                wait_for_rows(6, client)
                server.stop()
                assert "trying again" in client.stderr.readline()
                server.start()
                wait_for_rows(output.read_bytes().count(b"\n") + 6, client)
            finally:
                client.kill()
        kept = output.read_bytes()
        assert kept.count(b"\n") < len(ids)
        subprocess.run(command, check=True)

    assert output.read_bytes().startswith(kept[: kept.rindex(b"\n")])
    results = [json.loads(line) for line in output.read_text().splitlines()]
    assert [record["id"] for record in results] == ids
    assert all(record["value"].isdigit() for record in results)


def test_a_killed_csv_batch_resumes_to_the_same_table(cli, model_path):
    animals = ["cat", "dog", "hen", "cow", "fox", "owl", "pig", "rat"]
    with open("in.csv", "w", newline="", encoding="utf-8-sig") as file:
        rows = [[f"{n:03}", f'One "{animal}",\nasleep'] for n, animal in enumerate(animals)]
        csv.writer(file).writerows([["id", "Note"], *rows])
    Path("examples.csv").write_text("Note,animal\nA tall horse,horse\nThe duck swam,duck")
    animal = {"type": "string", "x-quote": True, "pattern": "^[a-z]{3,5}$"}
    schema = {"type": "object", "properties": {"animal": animal}, "required": ["animal"]}
    Path("s.json").write_text(json.dumps(schema))
    words = ["batch", "in.csv", "--prompt", "Which animal? {Note}", "--source-field", "Note"]
    words += ["--schema", "s.json", "--examples", "examples.csv", "--no-describe", "-q"]
    words += ["--model", str(model_path), "--threads", "1", "--parallel", "2"]
    assert cli(*words, "--table", "whole.csv").status == 0

    words += ["-o", "out", "--table", "table.csv"]
    Path("out").touch()
    with subprocess.Popen([sys.executable, "-m", "llamarail", *words]) as client:
        while client.poll() is None and Path("out").read_bytes().count(b"\n") < 2:
            time.sleep(0.005)
        client.kill()
    assert 2 <= len(records()) < len(animals) and not Path("table.csv").exists()
    assert cli(*words).status == 0

    (header, *resumed), (_, *whole) = table(), table("whole.csv")
    assert header == ["id", "Note", "animal", "animal confidence", "animal span", "error"]
    assert [row[:3] for row in resumed] == [row[:3] for row in whole]
    assert [row[:2] for row in resumed] == rows and all(row[2] in row[1] for row in resumed)
    # Logits move a little with the rows that share a step.
    chances = [[float(row[3]) for row in each] for each in (resumed, whole)]
    assert chances[0] == pytest.approx(chances[1], abs=0.1)


def test_in_process_with_closing(cli, model_path):
    Path("in").write_text("Tell a story.\nTell another story.")
    words = ["batch", "in", "--regex", r"[A-Za-z ]{1,200}\.", "--model", model_path, "--threads", 1]
    result = cli(*words, "--max-tokens", 3, "--on-limit", "close", "--no-describe", "-q")
    results = [json.loads(line) for line in result.out.splitlines()]
    assert [(it["value"][-1], it["finish_reason"]) for it in results] == [(".", "closed")] * 2
    assert (result.status, result.err.count("\n")) == (0, 1) and "2 rows" in result.err


def test_a_model_file_is_known_under_any_name_and_is_not_loaded_again(cli, model_path, monkeypatch):
    Path("in").write_text("Tell a story.")
    words = ["batch", "in", "--regex", "[a-z ]{9,99}", "--on-limit", "close", "-o", "out", "-q"]
    assert cli(*words, "--model", model_path, "--threads", 1, "--max-tokens", 9).status == 0
    monkeypatch.delattr("llamarail._backends.llama.backend.LlamaCpp")
    Path("same.gguf").symlink_to(model_path)
    Path("other.gguf").write_bytes(b"GGUF")
    assert cli(*words, "--model", "same.gguf", "--max-tokens", 9, "--table", "t.csv").status == 0
    result = cli(*words, "--model", "other.gguf", "--max-tokens", 50, "--engine", "gbnf")
    result.assert_refused("the model, --engine, --max-tokens. ")


def test_on_ollama_with_thoughts(cli, ollama_host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama_host)
    Path("in").write_text("Why is snow white?\nWhy is coal black?")
    words = ["batch", "in", "--choice", "yes", "--choice", "no", "--parallel", 2, "-q"]
    result = cli(*words, "--ollama", "smollm2", "--thinking-budget", 3, "--no-describe")
    results = [json.loads(line) for line in result.out.splitlines()]
    assert [it["value"] in ("yes", "no") and bool(it["reasoning"]) for it in results] == [True] * 2
    cli(*words, "--ollama", "absent", "-o", "out").assert_refused("'absent' not found", status=1)
    assert not Path("out").exists()
