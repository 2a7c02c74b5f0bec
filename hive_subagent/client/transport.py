"""HTTP requests to the daemon. http.client imports quickly and ignores proxy variables."""

import http.client
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, NoReturn
from urllib.parse import urlencode, urlsplit

from hive_subagent import __version__
from hive_subagent.client import discovery
from hive_subagent.core.errors import (
    ConflictError,
    HiveError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from hive_subagent.home import Home

RESPONSE_TIMEOUT_S = 10.0
OPERATION_TIMEOUT_S = 600.0  # creating or removing a large worktree is slow
RECONNECT_TIMEOUT_S = 60.0
_STREAM_TIMEOUT_S = 120.0  # the daemon sends a comment on an idle stream every 15 s
_POLL_INTERVAL_S = 0.05
_MAX_SEND_ATTEMPTS = 3
_ERROR_CLASS_BY_KIND = {
    error.kind: error
    for error in (InvalidInputError, NotFoundError, ConflictError, UnavailableError)
}
_NOT_UTF8_MESSAGE = "an argument is not UTF-8 text. Give it as UTF-8."


class NoDaemonError(UnavailableError):
    """No daemon is running, or it does not respond."""


def wait_until(timeout_s: float, condition: Callable[[], bool]) -> bool:
    """Return whether `condition` becomes true within `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_S)
    return is_met


class Transport:
    """Locates the daemon for each request, since it may have exited or changed its port."""

    def __init__(self, home: Home) -> None:
        self.reconnect_timeout_s = RECONNECT_TIMEOUT_S
        self._home = home
        self._version = __version__

    def require_daemon(self) -> discovery.RunningDaemon:
        """Return the running daemon. Raises NoDaemonError if there is none."""
        if daemon := discovery.find_daemon(self._home):
            return daemon
        raise NoDaemonError(
            f"no daemon runs on {self._home.path}. Start one with `hive-subagent daemon start`."
        )

    def get(self, route: str, timeout_s: float = RESPONSE_TIMEOUT_S, /, **query: object) -> Any:
        """GET `route` with the `query` parameters that are not None, and return the parsed JSON."""
        with self._open_response(_add_query(route, query), None, timeout_s) as response:
            return self._parse_response(response)

    def post(
        self,
        route: str,
        body: Mapping[str, Any],
        timeout_s: float = OPERATION_TIMEOUT_S,
        headers: Mapping[str, str] = {},
    ) -> Any:
        """POST `body` to `route` and return the parsed JSON. `wait_s` in it extends `timeout_s`."""
        timeout_s += body.get("wait_s") or 0
        with self._open_response(route, _encode_body(body), timeout_s, headers) as response:
            return self._parse_response(response)

    def post_idempotent(self, route: str, body: Mapping[str, Any]) -> Any:
        """POST `body` to `route`, which must accept an Idempotency-Key, and retry a lost response.

        Before each retry, wait up to `reconnect_timeout_s` for the daemon.
        """
        self.require_daemon()  # fail at once if no daemon is running
        headers = {"idempotency-key": os.urandom(16).hex()}
        for attempt in range(_MAX_SEND_ATTEMPTS):
            if attempt:
                _log_warning(f"No response; waiting up to {self.reconnect_timeout_s:g} s to retry.")
                if not wait_until(self.reconnect_timeout_s, self._is_daemon_ready):
                    break
            with suppress(NoDaemonError):
                return self.post(route, body, headers=headers)
        raise NoDaemonError(
            "the daemon did not respond, but may have received the message."
            " Check `hive-subagent log` before you send it again."
            f" See also {self._home.log_path}."
        )

    @contextmanager
    def open_stream(self, route: str, **query: object) -> Iterator[Iterator[bytes]]:
        """GET `route`, and yield an iterator over its lines. Its end raises NoDaemonError."""

        def read_lines() -> Iterator[bytes]:
            with suppress(OSError, http.client.HTTPException):
                while (line := response.readline()).endswith(b"\n"):
                    yield line
            self._raise_no_response("the stream has ended")

        with self._open_response(_add_query(route, query), None, _STREAM_TIMEOUT_S) as response:
            if response.status != 200:
                self._parse_response(response)
            yield read_lines()

    def retry_across_restarts[T](self, call: Callable[[], T], deadline: float = math.inf) -> T:
        """Return the result of `call`, and retry it whenever the daemon was unavailable.

        Raises NoDaemonError if the daemon is not back within `reconnect_timeout_s` or by
        `deadline`, a time.monotonic() value.
        """
        while True:
            try:
                return call()
            except UnavailableError as error:
                # A healthy daemon that refuses the call, as with a full queue, would do so again.
                if not isinstance(error, NoDaemonError) and self._is_daemon_ready():
                    raise
                timeout_s = self.reconnect_timeout_s
                _log_warning(f"The daemon is unavailable; waiting up to {timeout_s:g} s for it.")
            if not wait_until(min(timeout_s, deadline - time.monotonic()), self._is_daemon_ready):
                raise NoDaemonError(f"the daemon is still unavailable. See {self._home.log_path}.")

    def _is_daemon_ready(self) -> bool:
        try:
            return bool(self.get("/api/daemon")["status"] == "ok")
        except UnavailableError:
            return False

    @contextmanager
    def _open_response(
        self,
        target: str,
        content: bytes | None,
        timeout_s: float,
        extra_headers: Mapping[str, str] = {},
    ) -> Iterator[http.client.HTTPResponse]:
        """POST `content` to `target`, or GET it if `content` is None, and yield the response."""
        address = urlsplit(self.require_daemon().url).netloc
        headers = {
            "authorization": f"Bearer {self._home.token}",
            "content-type": "application/json",
            **extra_headers,
        }
        with closing(http.client.HTTPConnection(address, timeout=timeout_s)) as connection:
            try:
                connection.request("GET" if content is None else "POST", target, content, headers)
                response = connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                self._raise_no_response(error)
            self._warn_on_version_mismatch(response.getheader("hive-version", self._version))
            with response:
                yield response

    def _parse_response(self, response: http.client.HTTPResponse) -> Any:
        """Return the JSON body of `response`. Raises HiveError unless its status is 200."""
        try:
            payload = json.loads(response.read())
        except (OSError, http.client.HTTPException) as error:
            self._raise_no_response(error)
        except ValueError:
            raise HiveError(
                f"the daemon returned HTTP {response.status}. See {self._home.log_path}."
            ) from None
        if response.status == 401:
            raise UnavailableError(
                f"the token in {self._home.path} has changed since the daemon started."
                " Run `hive-subagent daemon restart`."
            )
        if response.status != 200:
            kind, message = payload.pop("kind"), payload.pop("error")
            error_class = _ERROR_CLASS_BY_KIND.get(kind, HiveError)
            raise error_class(message.removeprefix(f"{kind}: "), **payload)
        return payload

    def _raise_no_response(self, reason: object) -> NoReturn:
        raise NoDaemonError(
            f"the daemon does not respond ({reason}). See {self._home.log_path},"
            " or run `hive-subagent daemon restart`."
        ) from None

    def _warn_on_version_mismatch(self, version: str) -> None:
        if version not in (self._version, __version__):
            _log_warning(
                f"warning: the daemon is version {version} and this command is {__version__}."
                " `hive-subagent daemon restart --resume` fixes the mismatch."
            )
        self._version = version


def _add_query(route: str, query: Mapping[str, object]) -> str:
    parameters = {key: value for key, value in query.items() if value is not None}
    try:
        return f"{route}?{urlencode(parameters)}"
    except UnicodeEncodeError:
        raise InvalidInputError(_NOT_UTF8_MESSAGE) from None


def _encode_body(body: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, default=_convert_to_json).encode()
    except UnicodeEncodeError:
        raise InvalidInputError(_NOT_UTF8_MESSAGE) from None


def _convert_to_json(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _log_warning(message: str) -> None:
    """Log `message`. Unless the program configures logging, it goes to stderr."""
    import logging  # slow to import, and rarely needed

    logging.getLogger("hive_subagent.client").warning(message)
