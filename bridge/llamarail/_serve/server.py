"""Runs the application on a socket, until a signal stops it."""

import os
import signal
import socket
import threading
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

_BACKLOG = 2048
# Together they are within the 30 seconds that Kubernetes waits before it kills a process.
GRACE_SECONDS, _CLEAN_UP_SECONDS = 15, 5


def listen(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    # Connections inherit this. Without it, each small write of a stream may wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """After SIGTERM or Ctrl-C it takes no new request, and gives those that it has time to end."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=GRACE_SECONDS,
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
        deadline = threading.Timer(GRACE_SECONDS + _CLEAN_UP_SECONDS, os._exit, [1])
        deadline.daemon = True
        deadline.start()
        super().handle_exit(sig, frame)
