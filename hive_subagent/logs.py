"""The daemon's log: one event per line, with names and states but no prompts or secrets."""

import logging
import os
import re
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

import structlog

_SIGNAL_TOKEN_PATTERN = re.compile(r"(?<=/signal/mcp/)[\w-]+")


class _RedactingFormatter(structlog.stdlib.ProcessorFormatter):
    """Redacts signal tokens, since a library's message or a traceback may quote a URL."""

    def format(self, record: logging.LogRecord) -> str:
        return _SIGNAL_TOKEN_PATTERN.sub("…", super().format(record))


class _LogFileHandler(RotatingFileHandler):
    def shouldRollover(self, record: logging.LogRecord) -> bool:
        """Go by the size so far. The base class formats `record` an extra time to measure it."""
        return self.stream is not None and self.stream.tell() >= self.maxBytes


def configure_logging(path: Path) -> None:
    """Log JSON to the rotating file at `path`, and the same events to stderr."""
    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    json_formatter = _RedactingFormatter(
        structlog.processors.JSONRenderer(), foreign_pre_chain=processors
    )
    console_formatter = _RedactingFormatter(
        structlog.dev.ConsoleRenderer(), foreign_pre_chain=processors
    )
    file_handler = _LogFileHandler(path, maxBytes=10 << 20, backupCount=2, encoding="utf-8")
    file_handler.setFormatter(json_formatter)
    console_handler = logging.StreamHandler()
    console_handler.setFormatter(console_formatter if sys.stderr.isatty() else json_formatter)
    # A background daemon's stderr is redirected to a file next to `path`, which is never rotated.
    stderr_path = path.with_suffix(".stderr")
    is_redirected = stderr_path.exists() and os.path.samestat(
        stderr_path.stat(), os.fstat(sys.stderr.fileno())
    )
    console_handler.setLevel(logging.ERROR if is_redirected else logging.INFO)
    logging.basicConfig(level=logging.WARNING, handlers=[file_handler, console_handler], force=True)
    logging.getLogger("hive_subagent").setLevel(logging.INFO)
    logging.raiseExceptions = False  # on a full disk, do not write a traceback per record
