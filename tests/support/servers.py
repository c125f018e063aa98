"""Real llama-server, Ollama and `llamarail serve` processes on loopback, for tests."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

from tests.support.needs import missing

STARTUP_SECONDS = 120
_PR_SET_PDEATHSIG = 1


def program(name):
    """The path of an outside program."""
    return shutil.which(name) or missing(f"{name} is not on PATH; .ci/run shows how to install it")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A server in a process group of its own, so that stopping it also stops its runners."""

    def __init__(self, command, port, folder, ready_path, **variables):
        self.url = f"http://127.0.0.1:{port}"
        self.command = [str(part) for part in command]
        self.log = folder / "server.log"
        self.ready_path = ready_path
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("OLLAMA_", "LLAMA_", "LLAMARAIL_API_KEY"))
        }
        self.environment = {**inherited, "HOME": str(folder), **variables}

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_ending_with_parent(),
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def _wait_until_ready(self):
        deadline = time.monotonic() + STARTUP_SECONDS
        with httpx.Client(base_url=self.url, trust_env=False) as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(self.ready_path).is_success:
                        return
                time.sleep(0.02)
        log = self.log.read_text(errors="replace")[-2000:]
        raise RuntimeError(f"{self.command[0]} did not start:\n{log}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def _ending_with_parent():
    """Has Linux end a server even when the test run is killed and cannot clean up."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def new_llama_server(model_path, folder, *options):
    """A llama-server that is not started yet, with two slots of 2,048 tokens each."""
    port = free_port()
    command = [program("llama-server"), "--model", model_path, "--offline", "--no-warmup"]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", 1, "--cache-ram", 0]
    command += ["--parallel", 2, "--ctx-size", 4096, *options]
    return Server(command, port, folder, "/health")


def new_llamarail_server(folder, *flags, **variables):
    """A `llamarail serve` that is not started yet."""
    port = free_port()
    command = [sys.executable, "-m", "llamarail", "serve", "--port", port, *flags]
    return Server(command, port, folder, "/health", **variables)


def wait_for_queue(server, length):
    deadline = time.monotonic() + 30
    while httpx.get(f"{server.url}/health", trust_env=False).json()["queue"] != length:
        assert time.monotonic() < deadline
        time.sleep(0.01)


class OllamaServer(Server):
    """An Ollama with a model store of its own, in `models`."""

    def __init__(self, folder):
        port = free_port()
        self.folder = folder
        self.models = folder / "models"
        super().__init__(
            [program("ollama"), "serve"],
            port,
            folder,
            "/api/version",
            OLLAMA_HOST=f"127.0.0.1:{port}",
            OLLAMA_MODELS=str(self.models),
            OLLAMA_NO_CLOUD="1",
        )

    def create(self, name, source, template=None, threads=1, projector=None):
        """Import a GGUF file, or copy an installed model, under a new name."""
        lines = [f"FROM {source}", f"PARAMETER num_thread {threads}", "PARAMETER num_ctx 2048"]
        lines += [f"FROM {projector}"] * bool(projector)
        if template:
            lines.append(f'TEMPLATE """{template}"""')
        modelfile = self.folder / "Modelfile"
        modelfile.write_text("\n".join(lines))
        command = [self.command[0], "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


# Ollama does not run the Jinja template in a GGUF file, so an import names its own.
CHATML = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
GRANITE_GO = (
    "{{- range .Messages }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}"
    "<|end_of_text|>\n{{ end }}<|start_of_role|>assistant<|end_of_role|>"
)


@pytest.fixture(scope="session")
def llama_server(model_path, tmp_path_factory):
    """The URL of a llama-server that runs the test model."""
    with new_llama_server(model_path, tmp_path_factory.mktemp("llama-server")) as server:
        yield server.url


@pytest.fixture(scope="session")
def ollama(model_path, tmp_path_factory):
    """An `OllamaServer` that has the test model as `smollm2`."""
    with OllamaServer(tmp_path_factory.mktemp("ollama")) as server:
        server.create("smollm2", model_path, CHATML)
        yield server


@pytest.fixture(scope="session")
def ollama_host(ollama):
    """That server's URL, fit for `OLLAMA_HOST`."""
    return ollama.url


@pytest.fixture(scope="session")
def ollama_models(ollama):
    """That server's model store, fit for `OLLAMA_MODELS`."""
    return ollama.models


@pytest.fixture(scope="session")
def served(model_path, tmp_path_factory):
    """`llamarail serve` with the test model."""
    flags = ["--model", model_path, "--threads", 1, "--context", 2048, "--max-tokens", 120]
    with new_llamarail_server(tmp_path_factory.mktemp("serve"), *flags) as server:
        yield server
