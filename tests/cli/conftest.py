import io
import sys
from dataclasses import dataclass

import pytest

from llamarail._cli import main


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
