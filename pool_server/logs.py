"""Structured logs, written by a thread so that a slow terminal or pipe never stalls a call."""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
from typing import Any

import structlog

from pool_server import metrics
from pool_server.config.server import ProcessSettings

_BACKLOG = 10_000


class _Writer:
    """What structlog calls a logger: it takes finished lines."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._write_all, name="logs", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def info(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            metrics.LOG_LINES_DROPPED.inc()

    debug = warning = error = critical = info

    def _write_all(self) -> None:
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode(errors="backslashreplace")
            # Not by sys.stderr: stuck on a full pipe, we would hold a lock that the exit needs.
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]

    def _finish(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(None, timeout=1)
        self._thread.join(2)


class _Forward(logging.Handler):
    """Gives the warnings of aiohttp and asyncio the same form as ours."""

    def emit(self, record: logging.LogRecord) -> None:
        extra: dict[str, Any] = {"logger": record.name}
        if record.exc_info:
            # A malformed request's error quotes its headers, which may hold a token.
            error = record.exc_info[1]
            quotes_request = type(error).__module__ == "aiohttp.http_exceptions"
            extra |= {"error": type(error).__name__} if quotes_request else {"exc_info": error}
        structlog.get_logger().warning(record.getMessage(), **extra)


def configure_logs(settings: ProcessSettings) -> None:
    terminal = sys.stderr.isatty()
    renderer: Any = structlog.processors.JSONRenderer()
    if settings.log_format == "console" or (settings.log_format == "auto" and terminal):
        # The rich traceback would show local variables, tokens among them.
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback
        )
    writer = _Writer()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[settings.log_level.upper()]
        ),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
