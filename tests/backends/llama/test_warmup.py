"""The first use after an install, in new processes with an empty cache for Numba."""

import os
import subprocess
import sys
import threading

import numba
import pytest

from llamarail._backends.llama import warmup

pty = pytest.importorskip("pty")

EVERY_USE = """
import sys, llamarail as lr
model = lr.LlamaCpp(sys.argv[1], n_ctx=512, n_threads=1, n_threads_batch=1)
words = lr.json_schema({"type": "array", "items": {"type": "string", "maxLength": 9000}})
model.generate("Name some colours.", words, max_tokens=4, on_limit="close")
model.llm.create_completion("Hi", max_tokens=2, logits_processor=words.logits_processor(model.llm))
assert words.matches('["' + "a" * 8000 + '"]')
"""


def on_a_terminal(cache, *arguments, **variables):
    """Runs Python. Returns the result, and what it wrote to standard error."""
    screen, terminal = pty.openpty()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONWARNINGS": "ignore"}
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb", buffering=0) as stderr:
        done = subprocess.run(
            [sys.executable, *arguments],
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        stderr.write(b"\n")  # Reading would block if there were nothing.
        return done, shown.read(10_000).decode().strip()


@pytest.mark.slow
def test_nothing_is_left_to_compile_after_warmup(tmp_path, model_path):
    done, said = on_a_terminal(tmp_path, "-m", "llamarail", "warmup")
    assert done.returncode == 0 and str(tmp_path) in done.stdout
    assert said.count("compiling the Numba kernels") == 1
    compiled = set(tmp_path.rglob("*.nbc"))
    done, said = on_a_terminal(tmp_path, "-c", EVERY_USE, model_path)
    assert done.returncode == 0 and "compiling" not in said
    assert set(tmp_path.rglob("*.nbc")) == compiled


def test_warmup_fails_where_it_can_store_nothing(tmp_path):
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done, said = on_a_terminal(tmp_path, "-m", "llamarail", "warmup", **nowhere)
    assert done.returncode == 1 and "set NUMBA_CACHE_DIR" in said


def test_opening_a_model_starts_to_compile_but_does_not_hold_up_the_exit(tmp_path, model_path):
    program = "import sys, llamarail as lr\n"
    program += "assert lr.LlamaCpp(sys.argv[1])._runtime._warmup.is_compiling()"
    done, said = on_a_terminal(tmp_path, "-c", program, model_path)
    assert (done.returncode, said) == (0, "")
    assert not list(tmp_path.rglob("*fill_mask*"))


def test_a_request_that_waits_for_the_kernels_says_why_once(capsys, monkeypatch):
    may_end = threading.Event()

    def compile_slowly():
        with numba.core.event.trigger_event("numba:compile"):
            may_end.wait()

    monkeypatch.setattr(warmup, "_use_common_kernels", compile_slowly)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: may_end.set() or True)
    warmup._announce.cache_clear()
    compiling = warmup.Warmup()
    try:
        assert compiling.is_compiling() and capsys.readouterr().err == ""
        compiling.wait()
    finally:
        may_end.set()
    compiling.wait()
    assert capsys.readouterr().err.count("compiling the Numba kernels") == 1
