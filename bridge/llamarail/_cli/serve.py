"""`llamarail serve`: opens the socket and the model, and runs the routes until a signal comes."""

import gc
import os
import signal
import socket
import threading
import warnings
from argparse import Namespace
from dataclasses import replace
from ipaddress import ip_address
from pathlib import PurePath
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from llamarail._backends.base import Backend, runtime_of
from llamarail._cli.console import Exit, UsageError, say
from llamarail._cli.models import generation_options, open_model
from llamarail._constraint import choice
from llamarail._errors import LlamarailWarning
from llamarail._model_files import hub_name
from llamarail._serve.app import Service
from llamarail._serve.guards import Guard, Queue

# A phone's photo is several megabytes.
_BODY, _BODY_WITH_IMAGES = 2**21, 2**25
_BACKLOG = 2048
# Together they are within the 30 seconds that Kubernetes waits before it kills a process.
_GRACE_SECONDS, _CLEAN_UP_SECONDS = 15, 5


def run_serve(arguments: Namespace) -> Exit:
    options, guard = generation_options(arguments), _guard(arguments)
    if arguments.parallel is not None and arguments.model is None:
        raise UsageError("--parallel needs --model: another server has slots of its own")
    # --api-key is for clients here, so llama-server's own key comes only from LLAMA_API_KEY.
    model_arguments = Namespace(**vars(arguments) | {"api_key": None})
    with _listen(arguments, guard) as listener, open_model(model_arguments) as model:
        _warm_up(model, is_remote=arguments.model is None)
        _collect_garbage_sooner()
        # Python would otherwise remember each warning, and clients can cause endless new ones.
        warnings.simplefilter("always", LlamarailWarning)
        if arguments.max_body is None and not runtime_of(model).why_blind():
            guard = replace(guard, max_body=_BODY_WITH_IMAGES)
        name = _name(arguments)
        service = Service(
            runtime_of(model), name, options, guard, Queue(arguments.max_queue), log=say
        )
        say(f"serving {name} at {_url_of(listener)}")
        _run(service.app, listener)
    return Exit.OK


def _guard(arguments: Namespace) -> Guard:
    key = arguments.api_key
    key = os.environ.get("LLAMARAIL_API_KEY") if key is None else key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise UsageError("the API key must be printable ASCII, not empty, and without outer spaces")
    names = (name.lower() for name in (arguments.host, *arguments.allow_host))
    return Guard(frozenset(filter(None, names)), key, arguments.max_body or _BODY)


def _listen(arguments: Namespace, guard: Guard) -> socket.socket:
    """It comes before the model, so that a port that is taken does not wait for a load."""
    try:
        found = socket.getaddrinfo(arguments.host, arguments.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = found[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot listen on {arguments.host}:{arguments.port}: {cause}") from error
    is_open = guard.api_key is None and not ip_address(listener.getsockname()[0]).is_loopback
    if is_open and not arguments.allow_no_key:
        listener.close()
        raise UsageError(
            f"anyone who can reach {arguments.host or 'this machine'} could use the model: set "
            "--api-key or LLAMARAIL_API_KEY, or pass --allow-no-key if that is meant"
        )
    # Connections inherit this. Without it, each small write of a stream may wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def _warm_up(model: Backend, *, is_remote: bool) -> None:
    """Find a wrong address or name now, and spare the first client the compiling of kernels."""
    question = choice(["yes", "no"])
    if is_remote:
        model.render("Ready?", question)
    else:
        model.generate("Ready?", question, describe=False)


def _collect_garbage_sooner() -> None:
    """A constraint that leaves the cache is a few objects in a cycle, which hold large arrays.

    The collector counts objects and not bytes, so thousands would wait for a full collection.
    Freezing all that is loaded by now makes full collections quick, so they can be frequent.
    """
    gc.freeze()
    gc.set_threshold(700, 2, 2)
    gc.collect()  # The next full one is due when the objects that outlive this grow by a quarter.


def _name(arguments: Namespace) -> str:
    name: str | None = arguments.name or arguments.ollama
    if name or not arguments.model:
        return name or "llama-server"
    return hub_name(arguments.model) or PurePath(arguments.model).stem


def _run(app: ASGIApp, listener: socket.socket) -> None:
    """After SIGTERM or Ctrl-C it takes no new request, and gives those that it has time to end."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)
    # uvicorn raises the signal again when it is done, which would skip the caller's clean-up.
    previous = signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    try:
        server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A thread that is compiling, or a step of the model, cannot be cancelled.
        deadline = threading.Timer(_GRACE_SECONDS + _CLEAN_UP_SECONDS, os._exit, [1])
        deadline.daemon = True
        deadline.start()
        super().handle_exit(sig, frame)
