"""Infers from a command's output what the sandbox denied, and which option would allow it.

The sandbox reports only denied hosts. Any other resource counts if an error message names it, and
it exists outside the sandbox but not inside.
"""

import gettext
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import psutil

from hive_subagent.claude.sandbox_policy import SandboxPolicy, is_inside
from hive_subagent.core.run import AccessDenial
from hive_subagent.core.text import replace_invalid_utf8

_MAX_MATCHES = 20
_DENIED_HOST_PATTERN = re.compile(r"^deny network-outbound ([\w.-]+):(\d+) ", re.MULTILINE)
# In every language, a diagnostic has the form "program: subject: message".
_DIAGNOSTIC_PATTERN = re.compile(r":\s|\N{FULLWIDTH COLON}")
_PATH_START_PATTERN = re.compile(r"(?<![\w.~/-])(?:~?/(?!/)|(?:[\w.-]{1,99}/){0,9}?\.\./)")
# A path may contain spaces and punctuation, so each of these is only a possible end.
_PATH_END_PATTERN = re.compile(r"(?<=\S)(?=[^\w./@+-]|\.(?!\S)|$)")
_MAX_PATH_STARTS, _MAX_PATH_ENDS, _MAX_PATH_LENGTH = 100, 8, 1024
_CONNECTION_ERROR_PATTERN = re.compile(
    r"refused|(failed to|couldn't|could not|cannot) connect", re.I
)
_PORT_PATTERN = re.compile(r"(?:(?:localhost|127\.0\.0\.1|::1\]?):|port[ =:]+)(\d{2,5})\b", re.I)
_PERMISSION_ERROR_PATTERN = re.compile(r"Operation not permitted|EPERM")
_UNIX_SOCKET_PATTERN = re.compile(
    r"AF_UNIX|socket\.py|multiprocessing|\.sock\b|\.pipe\b|unix", re.I
)
_UNSET_VARIABLE_PATTERN = re.compile(
    r"KeyError|not set|unset|unbound|undefined|not defined|missing|required|sh: .*\d: \w+:? ", re.I
)
_WRITE_ERROR_PATTERN = re.compile(
    r"read-only file system|resource busy|not permitted|EROFS|EBUSY", re.I
)
_SYSTEM_ERRORS = (
    *("Connection refused", "Operation not permitted"),
    *("Read-only file system", "Device or resource busy"),
)
_LOCALE_VARIABLES = ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")
_LOCALE_DIRECTORIES = ("/usr/share/locale", "/usr/share/locale-langpack")
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")


def find_access_denials(
    policy: SandboxPolicy, output: str, has_failed: bool = True
) -> list[AccessDenial]:
    """Return the distinct denials under `policy` that a command's `output` shows.

    Unless the command `has_failed`, a path counts only on a line that has a diagnostic's form.
    """
    output = _translate_system_errors(output, os.environ | policy.options.env)
    denials = [*_find_variable_denials(policy, output)]
    if policy.is_sandboxed:
        denials += (
            *_find_host_denials(output),
            *_find_port_denials(policy, output),
            *_find_file_denials(
                policy, output if has_failed else _filter_lines(_DIAGNOSTIC_PATTERN, output)
            ),
            *_find_socket_denials(policy, output),
        )
        denials += _find_protected_paths(policy, output)
    return list(dict.fromkeys(denials))


def get_file_denial(policy: SandboxPolicy, path: Path) -> AccessDenial | None:
    """Return a denial if `path` exists and only `read_dirs` is needed to read it, or else None."""
    if policy.can_read(path):
        return None
    if policy.clone and _is_next_to_clone(policy, path):
        if is_inside(path, policy.path_aliases):
            return None
        path = Path(os.path.realpath(policy.clone.map_to_source(path)))
    if policy.is_always_denied(path) or not os.path.exists(path):  # noqa: PTH110 - never raises
        return None
    path_text = replace_invalid_utf8(str(path))
    return AccessDenial(f"reading {path_text}", "read_dirs", path_text)


def describe_protected_path(path: Path) -> AccessDenial:
    resource = f"writing {path}, which git ignores and which is too large for a checkpoint"
    return AccessDenial(resource, "unprotected_paths", str(path))


def _find_protected_paths(policy: SandboxPolicy, output: str) -> Iterator[AccessDenial]:
    """An error may give a path relative to any directory, so match only its last component."""
    errors = _filter_lines(_WRITE_ERROR_PATTERN, output) if policy.protected_paths else ""
    for path in policy.protected_paths:
        if re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", errors):
            yield describe_protected_path(path)


def _is_next_to_clone(policy: SandboxPolicy, path: Path) -> bool:
    """Return whether `path` is among the daemon's clones, so that `..` must have led there."""
    clone = policy.clone
    return clone is not None and any(
        is_inside(path, [directory]) and not is_inside(clone.source_checkout, [directory])
        for directory in clone.root.parents
    )


def _find_file_denials(policy: SandboxPolicy, errors: str) -> Iterator[AccessDenial]:
    # These exist in the sandbox too, as the parents of what is allowed.
    mount_points = {parent for path in policy.allowed_paths for parent in path.parents}
    tails = dict.fromkeys(
        line[match.start() : match.start() + _MAX_PATH_LENGTH]
        for line in reversed(errors.replace("\0", "\n").splitlines())  # the cause comes last
        for match in _PATH_START_PATTERN.finditer(line)
    )
    for tail in islice(tails, _MAX_PATH_STARTS):
        ends = [match.start() for match in _PATH_END_PATTERN.finditer(tail)][:_MAX_PATH_ENDS]
        candidates = (path for end in reversed(ends) for path in _resolve_name(policy, tail[:end]))
        path = next(filter(partial(_exists_outside, policy), candidates), None)
        path = path and Path(os.path.realpath(path))
        if path and path not in mount_points and (denial := get_file_denial(policy, path)):
            yield denial


def _resolve_name(policy: SandboxPolicy, name: str) -> Iterator[Path]:
    """Yield what `name` may mean. A relative one may start in any directory of the workspace."""
    name = os.path.normpath(os.path.expanduser(name))  # noqa: PTH111 - never raises
    yield Path(os.path.normpath(policy.work_directory / name))
    while name.startswith("../"):
        yield Path(os.path.normpath(policy.workspace_root / name))
        name = name.removeprefix("../")


def _exists_outside(policy: SandboxPolicy, path: Path) -> bool:
    if policy.clone and not policy.can_read(path) and _is_next_to_clone(policy, path):
        path = policy.clone.map_to_source(path)
    return os.path.exists(path)  # noqa: PTH110 - never raises


def _translate_system_errors(output: str, env: Mapping[str, str]) -> str:
    """Replace the C library's messages in the locale of `env` with the English ones."""
    locales = ":".join(env.get(name, "") for name in _LOCALE_VARIABLES)
    for translation, message in _load_error_translations(locales):
        output = output.replace(translation, message)
    return output


@lru_cache(maxsize=8)
def _load_error_translations(locales: str) -> list[tuple[str, str]]:
    catalogs = (
        gettext.translation("libc", directory, [locale], fallback=True)
        for locale in filter(None, locales.split(":"))
        for directory in _LOCALE_DIRECTORIES
    )
    return [
        (translation, message)
        for catalog in catalogs
        for message in _SYSTEM_ERRORS
        if (translation := catalog.gettext(message)) != message
    ]


def _find_host_denials(output: str) -> Iterator[AccessDenial]:
    for host, port in _DENIED_HOST_PATTERN.findall(output)[:_MAX_MATCHES]:
        yield (
            _build_port_denial(int(port))
            if host in _LOOPBACK_HOSTS
            else AccessDenial(f"the host {host}", "allowed_domains", host)
        )


def _find_port_denials(policy: SandboxPolicy, output: str) -> Iterator[AccessDenial]:
    if _CONNECTION_ERROR_PATTERN.search(output):
        ports = set(map(int, _PORT_PATTERN.findall(output))) - {
            *policy.allowed_ports,
            *policy.daemon_ports,
        }
        if ports:
            yield from map(_build_port_denial, sorted(ports & _get_listening_ports()))


def _build_port_denial(port: int) -> AccessDenial:
    return AccessDenial(f"port {port} on this machine", "local_ports", port)


def _get_listening_ports() -> set[int]:
    """Return the TCP ports that any user listens on. Only Linux isolates loopback."""
    if sys.platform != "linux":
        return set()
    try:
        sockets = psutil.net_connections("tcp")
    except OSError:
        return set()
    return {
        socket.laddr.port
        for socket in sockets
        if socket.laddr and socket.status == psutil.CONN_LISTEN
    }


def _find_socket_denials(policy: SandboxPolicy, output: str) -> Iterator[AccessDenial]:
    if (
        not policy.allows_unix_sockets
        and _PERMISSION_ERROR_PATTERN.search(output)
        and _UNIX_SOCKET_PATTERN.search(output)
    ):
        yield AccessDenial("creating a Unix socket", "unix_sockets", True)


def _find_variable_denials(policy: SandboxPolicy, output: str) -> Iterator[AccessDenial]:
    words = set(re.findall(r"\w{4,}", _filter_lines(_UNSET_VARIABLE_PATTERN, output)))
    for name in policy.withheld_variables:
        if name in words and not name.startswith(("ANTHROPIC_", "CLAUDE_")):
            yield AccessDenial(f"the daemon's variable {name}", "env", name)


def _filter_lines(pattern: re.Pattern[str], output: str) -> str:
    return "\n".join(filter(pattern.search, output.splitlines()))
