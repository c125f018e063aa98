"""A forked child gets an answer or an error, and never hangs."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")

PROGRAM = """
import asyncio, os, signal, sys, threading, llamarail as lr

model = lr.LlamaCpp(sys.argv[1], n_ctx=1024, n_threads=2, n_threads_batch=2)
answer, endless = lr.choice(["yes", "no"]), lr.regex("[a-d]{{3000}}")
model.generate("Is snow white?", answer)
{before}
if not (child := os.fork()):
    signal.alarm(60)
    try:
        print(model.generate("Is coal white?", answer) in ("yes", "no"), flush=True)
    except lr.BackendError as error:
        print(error, flush=True)
    model.close()
    os._exit(0)
model.close()
os._exit(os.waitpid(child, 0)[1] != 0)
"""
BUSY = """
import llama_cpp
is_stepping, has_forked, decode = threading.Event(), threading.Event(), llama_cpp.llama_decode
llama_cpp.llama_decode = lambda *it: (is_stepping.set(), has_forked.wait(), decode(*it))[2]
os.register_at_fork(after_in_parent=has_forked.set)
threading.Thread(target=lambda: {call}, daemon=True).start()
is_stepping.wait()
"""


@pytest.mark.parametrize(
    ("before", "printed"),
    [
        ("", "True"),
        (BUSY.format(call='model.generate("Go.", endless)'), "forked while"),
        (BUSY.format(call='asyncio.run(model.agenerate("Go.", endless))'), "forked while"),
    ],
    ids=["idle", "in a thread", "async"],
)
def test_a_child(model_path, before, printed):
    # OpenMP's threads are lost in a fork too, so the model must really have used two.
    variables = {name: it for name, it in os.environ.items() if name != "OMP_THREAD_LIMIT"}
    variables["OMP_WAIT_POLICY"] = "passive"
    command = [sys.executable, "-c", PROGRAM.format(before=before), model_path]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=200)
    assert done.returncode == 0 and printed in done.stdout, done.stderr
