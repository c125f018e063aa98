import io
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from llamarail._cli import main
from llamarail._cli.batch import answers
from tests.support.batches import CAPITALS, shout
from tests.support.fake_server import fake_llama_server


@dataclass
class Result:
    status: int
    out: str
    err: str

    def assert_refused(self, *causes, status=2):
        """The command printed one line that gives each cause, and no result."""
        assert (self.status, self.out, self.err.count("\n")) == (status, "", 1), self
        assert self.err.startswith("llamarail: error: ")
        assert all(cause in self.err for cause in causes), self.err


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([str(word) for word in words])
        return Result(status, *capsys.readouterr())

    yield run
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def batch(cli, monkeypatch):
    """Runs a batch on the file `in`. `batch.asked` lists the prompts that reached the server."""
    monkeypatch.setattr(answers, "_FIRST_DELAY", 0.001)

    def run(
        *words,
        script=shout,
        slots=1,
        model="",
        constraint=CAPITALS,
        source="in",
        output="out",
        **extra,
    ):
        def record(exchange):
            run.asked.append(exchange.body["prompt"])
            script(exchange)

        run.asked = []
        with fake_llama_server(record, slots, {"model_path": model}, whole_chat=True) as url:
            flags = ["--server", url, "--no-describe", "-q", *(["-o", output] if output else [])]
            return cli("batch", source, *constraint, *flags, *words, **extra)

    Path("in").write_text("a\nb\nc\n")
    return run
