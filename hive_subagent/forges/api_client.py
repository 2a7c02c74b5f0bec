"""HTTP for the REST APIs of forges: the token, paging, conditional requests and rate limits."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2

from hive_subagent import __version__
from hive_subagent.core.text import format_single_line
from hive_subagent.forges.interface import ForgeError, ForgeOutageError
from hive_subagent.forges.remotes import ForgeAccount, read_token
from hive_subagent.processes.children import ProcessManager

MAX_CACHED_RESPONSES = 2000
MAX_PAGES = 200
PAGE_SIZE = 100
LOG_TAIL_BYTES = 256 * 1024
REQUEST_TIMEOUT_S = 30
TOKEN_TIMEOUT_S = 120
DEFAULT_RATE_LIMIT_WAIT_S = 60
GITHUB_WRITE_INTERVAL_S = 1
_GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class ApiClient:
    """Sends the API requests of one account in sequence, as GitHub asks of its clients.

    Its methods raise ForgeOutageError for a transient failure, and ForgeError for any other.
    """

    def __init__(self, account: ForgeAccount, processes: ProcessManager) -> None:
        self.account = account
        self._processes = processes
        self._is_github = account.type == "github"
        headers = _GITHUB_HEADERS if self._is_github else {"Accept": "application/json"}
        # httpx2 drops the Authorization header from a redirect to another origin.
        self._http = httpx2.AsyncClient(
            base_url=account.api_url,
            headers={**headers, "User-Agent": f"hive-subagent/{__version__}"},
            timeout=REQUEST_TIMEOUT_S,
            follow_redirects=True,
        )
        self._token = ""
        self._request_lock, self._token_lock = anyio.Lock(), anyio.Lock()
        self._cached_responses: dict[str, httpx2.Response] = {}  # least recently used first
        self._rate_limited_until = self._next_write_at = 0.0

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get_token(self) -> str:
        async with self._token_lock:
            if not self._token:
                with anyio.move_on_after(TOKEN_TIMEOUT_S):
                    self._token = await self._processes.run_job(partial(read_token, self.account))
            if not self._token:
                raise ForgeOutageError(f"reading the token for {self.account.host} timed out")
            return self._token

    def redact_token(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token else text

    async def get_json(self, path: str, **query: str | int) -> Any:
        return self._parse_json(await self._get_conditionally(httpx2.URL(path, params=query)))

    async def list_items(self, path: str, key: str = "", **query: str | int) -> list[Any]:
        """Return the items of all pages. `key` names their array, if a page is an object."""
        page_query = {"per_page": PAGE_SIZE} if self._is_github else {"limit": PAGE_SIZE, "page": 1}
        url = httpx2.URL(path, params=query | page_query)
        items: list[Any] = []
        for page_number in range(1, MAX_PAGES + 1):
            response = await self._get_conditionally(url)
            page = self._parse_json(response)
            page_items = (page[key] if key else page) or []
            items += page_items
            if next_link := response.links.get("next"):
                # Only the query is taken, so that a link cannot send the token to another host.
                url = url.copy_with(query=httpx2.URL(next_link["url"]).query)
                continue
            if len(page_items) == PAGE_SIZE:  # its ETag will not change when a page is added
                self._cached_responses.pop(str(url), None)
            is_complete = response.headers.get("x-total-count") == str(len(items))
            if self._is_github or is_complete or not page_items:
                return items
            url = url.copy_set_param("page", page_number + 1)  # some lists of Gitea have no links
        raise ForgeError(f"{path} has more than {MAX_PAGES} pages", "continue on the forge by hand")

    async def send_json(self, method: str, path: str, body: dict[str, Any]) -> Any:
        async with self._request_lock:
            await anyio.sleep_until(self._next_write_at)
            if self._is_github:
                self._next_write_at = anyio.current_time() + GITHUB_WRITE_INTERVAL_S
            async with self._open_response(method, path, json=body) as response:
                await response.aread()
        if response.request.method != method:  # a 301 or 302 turns a POST into a GET
            raise ForgeError(f"{method} {path} was redirected", "update the URL of the remote")
        return self._parse_json(response) if response.content else None

    async def read_tail(self, path: str) -> str:
        """Return the last LOG_TAIL_BYTES of the text at `path`, which may be of any size."""
        tail = b""
        async with self._open_response("GET", path) as response:
            if "text/html" in response.headers.get("content-type", ""):  # such as a login page
                return ""
            async for chunk in response.aiter_bytes():
                tail = (tail + chunk)[-LOG_TAIL_BYTES:]
        return tail.decode("utf-8-sig", errors="replace")

    async def _get_conditionally(self, url: httpx2.URL) -> httpx2.Response:
        async with self._request_lock:
            cached = self._cached_responses.pop(str(url), None)
            headers = {"If-None-Match": cached.headers["etag"]} if cached else {}
            async with self._open_response("GET", url, headers) as response:
                await response.aread()
            if cached and response.status_code == 304:
                response = cached
            if "etag" in response.headers:
                self._cached_responses[str(url)] = response
            if len(self._cached_responses) > MAX_CACHED_RESPONSES:
                del self._cached_responses[next(iter(self._cached_responses))]
            return response

    @asynccontextmanager
    async def _open_response(
        self,
        method: str,
        url: httpx2.URL | str,
        headers: dict[str, str] | None = None,
        json: Any = None,
    ) -> AsyncIterator[httpx2.Response]:
        host = self.account.host
        if (wait_s := self._rate_limited_until - time.time()) > 0:
            raise ForgeOutageError(f"the rate limit of {host} is reached", wait_s)
        try:
            for may_renew_token in (bool(self._token), False):
                headers = {**(headers or {}), "Authorization": f"Bearer {await self.get_token()}"}
                async with self._http.stream(method, url, headers=headers, json=json) as response:
                    if response.status_code == 401 and may_renew_token:  # it may have expired
                        self._token = ""
                        continue
                    if response.is_error:
                        await response.aread()
                        raise self._create_error(response, f"{method} {httpx2.URL(url).path}")
                    yield response
                    return
        except httpx2.RequestError as error:
            detail = self.redact_token(str(error)) or type(error).__name__
            raise ForgeOutageError(f"{host} is unreachable ({detail})") from None

    def _create_error(
        self, response: httpx2.Response, operation: str
    ) -> ForgeError | ForgeOutageError:
        host, status_code = self.account.host, response.status_code
        message = format_single_line(self.redact_token(_get_error_message(response)), 300)
        if wait_s := _get_rate_limit_wait_s(response, message):
            self._rate_limited_until = time.time() + wait_s
            return ForgeOutageError(f"the rate limit of {host} is reached", wait_s)
        reason = f"{host} answered {operation} with {status_code}: {message.rstrip('.')}"
        if response.is_server_error or status_code == 408:
            return ForgeOutageError(reason)
        hint = "correct that on the forge"
        if status_code in (401, 403, 404):
            hint = f"check the token and its permissions, and {self.account.settings_table}"
        return ForgeError(reason, hint, status_code)

    def _parse_json(self, response: httpx2.Response) -> Any:
        try:
            return response.json()
        except ValueError:  # such as a maintenance page
            raise ForgeOutageError(f"{self.account.api_url} did not answer with JSON") from None


def _get_error_message(response: httpx2.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        body = response.json()
        details = [
            error.get("message", "") if isinstance(error, dict) else error
            for error in ("errors" in body and body["errors"]) or []
        ]
        return "; ".join(filter(None, [body["message"], *details]))
    return response.reason_phrase


def _get_rate_limit_wait_s(response: httpx2.Response, message: str) -> float:
    """Return how long to send no request after the error `response`, or 0 for no rate limit."""
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return max(1, int(headers["retry-after"]))
    if response.status_code not in (403, 429):
        return 0
    reset_at = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset_at.isdecimal():
        return max(1, int(reset_at) - time.time())
    is_limited = response.status_code == 429 or "rate limit" in message.lower()
    return DEFAULT_RATE_LIMIT_WAIT_S if is_limited else 0
