"""The HTTP servers: waitress for the embedded service, gunicorn on PostgreSQL."""

import ctypes
import platform
import signal
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Any

from api.app import create_app, server_threads
from api.problems import MEDIA_TYPE, problem_text
from api.uploads import NO_ROOM
from service.settings import Settings

_M_ARENA_MAX = -8
STALL_SECONDS = 120
LINGER_SECONDS = 0.25  # for the rest of a body that has been answered already


def share_one_heap() -> None:
    """Else glibc gives each thread a heap, which keeps the blocks of its largest request."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def serve_with_waitress(settings: Settings, listener: socket.socket) -> None:
    from waitress.channel import HTTPChannel
    from waitress.parser import HTTPRequestParser
    from waitress.server import create_server
    from waitress.task import ErrorTask
    from waitress.utilities import Error

    class NoRoom(Error):
        code, reason = 503, "Service Unavailable"

    class Parser(HTTPRequestParser):
        """waitress writes a large body to the temporary folder, and hangs up if that fails."""

        def received(self, data: bytes) -> int:
            try:
                return super().received(data)
            except OSError:
                self.error, self.completed = NoRoom(NO_ROOM), True
                return len(data)

    class ProblemTask(ErrorTask):
        """waitress refuses a malformed or oversized request before Flask sees it."""

        def execute(self) -> None:
            error = self.request.error
            code, detail = "unavailable" if error.code == 503 else "malformed_request", error.body
            if error.code == 413:
                code, detail = "too_large", f"the body passes the limit of {largest:,} bytes"
            body = problem_text(error.code, code, detail).encode()
            head = f"{error.code} {error.reason}", [("Content-Type", MEDIA_TYPE)]
            error.to_response = lambda *_: (*head, body)
            super().execute()

    class Channel(HTTPChannel):
        parser_class, error_task_class = Parser, ProblemTask

    app, largest = create_app(settings), max(settings.max_upload_bytes, settings.max_json_bytes)
    server = create_server(
        app,
        sockets=[drop_stalled(listener)],
        threads=server_threads(settings),
        max_request_body_size=largest + 1,
        recv_bytes=1 << 20,
        connection_limit=500,
        asyncore_use_poll=True,
        ident="reaas",
    )
    server.channel_class = Channel
    stopping = threading.Event()
    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, lambda *_: stopping.set())
    threading.Thread(target=server.run, name="waitress", daemon=True).start()
    stopping.wait()
    server.accepting = False
    app.extensions["reaas"].waiting_room.close()
    deadline = time.monotonic() + settings.shutdown_seconds
    while time.monotonic() < deadline and any(
        channel.request or channel.requests or channel.total_outbufs_len
        for channel in list(server.active_channels.values())
    ):
        time.sleep(0.05)


def serve_with_gunicorn(settings: Settings, listener: socket.socket) -> None:
    from gunicorn import util
    from gunicorn.app.base import BaseApplication

    def empty_the_waiting_room_on_exit(worker: Any) -> None:
        def exit_soon(*signal_and_frame: Any) -> None:
            worker.wsgi.extensions["reaas"].waiting_room.close()
            worker.handle_exit(*signal_and_frame)

        signal.signal(signal.SIGTERM, exit_soon)

    options = {
        "bind": f"fd://{drop_stalled(listener).detach()}",
        "workers": settings.api_processes,
        "worker_class": impatient_worker(),
        "threads": server_threads(settings),
        "keepalive": 75,  # longer than clients and load balancers keep an idle connection
        "timeout": 120,
        "graceful_timeout": int(settings.shutdown_seconds + 0.5) or 1,
        "control_socket_disable": True,
        "loglevel": "warning",
        "post_worker_init": empty_the_waiting_room_on_exit,
    }

    class Server(BaseApplication):
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return create_app(settings)

    util.write_error = _write_problem  # its own page is HTML, and it has no hook for another
    Server().run()


def _write_problem(client: socket.socket, status: int, reason: str, message: str) -> None:
    """gunicorn refuses a malformed request, or one with too long a head, before Flask sees it."""
    from gunicorn.util import write_nonblock

    code = {414: "too_large", 431: "too_large", 500: "internal_error"}.get(status)
    body = problem_text(status, code or "malformed_request", message or reason).encode()
    head = f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\nContent-Type: {MEDIA_TYPE}\r\n"
    write_nonblock(client, f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def drop_stalled(listener: socket.socket, seconds: float = STALL_SECONDS) -> socket.socket:
    """End a read or a write that makes no progress. Accepted sockets inherit both options."""
    timeval = struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))
    return listener


def impatient_worker() -> type:
    """gunicorn's worker with threads. As it comes, each silent client whose request was refused
    holds a thread for 5 s, and then for 2 s the one loop that accepts every connection.
    """
    from gunicorn import util
    from gunicorn.workers import gthread

    gthread.DEFAULT_WORKER_DATA_TIMEOUT = LINGER_SECONDS

    class Worker(gthread.ThreadWorker):
        def handle(self, connection: Any) -> Any:
            if not (kept := super().handle(connection)):
                with suppress(OSError):
                    util.close_graceful(connection.sock.dup(), LINGER_SECONDS)
                    connection.sock.shutdown(socket.SHUT_RD)  # the loop then waits for nothing
            return kept

    return Worker
