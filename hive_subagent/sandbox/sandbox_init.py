"""The first program of each command inside the sandbox on Linux. It then execs the command.

It is a script with the standard library only, since the sandbox may not see the daemon's packages.
Its arguments are the command's argv. It reads its job from entry.marshal in its directory.
"""

import ctypes
import marshal
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_MIN_LANDLOCK_ABI = 9
_SIGNALS_IGNORED_BY_PYTHON = 13, 25  # SIGPIPE and SIGXFSZ, which stay ignored across exec
_ACCESS_FS_REFER, _ACCESS_UNIX_SOCKETS = 1 << 13, 1 << 16


def has_landlock() -> bool:
    """Return whether the kernel can restrict a command to the Unix sockets that it creates."""
    abi_version = ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    return bool(abi_version >= _MIN_LANDLOCK_ABI)


def restrict_unix_sockets() -> None:
    """Allow connections only to Unix sockets that this process or a descendant creates."""
    libc = ctypes.CDLL(None, use_errno=True)

    def invoke_syscall(*arguments: object) -> int:
        if (result := libc.syscall(*arguments)) < 0:
            raise OSError(ctypes.get_errno(), "Landlock system call failed")
        return int(result)

    handled_access = struct.pack("Q", _ACCESS_UNIX_SOCKETS | _ACCESS_FS_REFER)
    ruleset_fd = invoke_syscall(
        _CREATE_RULESET, handled_access, ctypes.c_size_t(len(handled_access)), 0
    )
    # Any ruleset forbids moving a file to another directory, unless a rule allows that again.
    refer_rule = struct.pack("=Qi", _ACCESS_FS_REFER, os.open("/", os.O_PATH))
    invoke_syscall(_ADD_RULE, ruleset_fd, 1, refer_rule, 0)
    invoke_syscall(_RESTRICT_SELF, ruleset_fd, 0)


def forward_ports(ports: list[int], socat: str) -> None:
    """Listen on `ports` in the sandbox, and relay each connection to its proxy with `socat`."""
    import select
    import signal
    import socket
    from urllib.parse import urlsplit

    listeners = []
    for port in ports:
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            try:
                listeners.append(socket.create_server((address, port), family=family))
            except OSError as error:
                if family == socket.AF_INET:  # a machine may have no IPv6
                    print(f"Local port {port} is unreachable: {error.strerror}", file=sys.stderr)
    # A grandchild, so that a program that waits for all its children does not wait for this one.
    if child_pid := os.fork():
        os.waitpid(child_pid, 0)
        return
    if os.fork():
        os._exit(0)
    os.setsid()
    for stream_fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream_fd)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    proxy = urlsplit(os.environ["HTTP_PROXY"])
    options = f"proxyport={proxy.port},proxyauth={proxy.username}:{proxy.password},nodelay"
    while True:  # until the sandbox exits
        for listener in select.select(listeners, [], [])[0]:
            with listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                target = f"PROXY:{proxy.hostname}:127.0.0.1:{listener.getsockname()[1]},{options}"
                file_actions = [(os.POSIX_SPAWN_DUP2, client.fileno(), 0)]
                # shut-down forwards the server's close at once; -t60 serves a half-closed client.
                argv = ["socat", "-t60", "FD:0,shut-down", target]
                os.posix_spawn(socat, argv, {}, file_actions=file_actions)


def restore_symlinks(links: dict[str, str]) -> None:
    """Create `links`, which maps paths to targets. A denied directory is empty in the sandbox."""
    for link, target in links.items():
        try:
            os.makedirs(os.path.dirname(link), exist_ok=True)  # noqa: PTH103, PTH120
            os.symlink(target, link)  # noqa: PTH211
        except OSError:
            pass


def create_directories(directories: list[str]) -> None:
    """Create `directories` inside denied ones. Their content is lost when the command exits."""
    for directory in directories:
        try:  # noqa: SIM105 - contextlib is slow to import
            os.makedirs(directory, exist_ok=True)  # noqa: PTH103
        except OSError:
            pass


def deny_writes(devices: dict[str, int]) -> None:
    """Make a write to a denied directory such as /tmp fail, instead of being lost on exit.

    `devices` maps each directory to its device number outside the sandbox. A directory that is
    still on that device is the real one, and is not changed.
    """
    for directory, device in devices.items():
        try:
            if os.stat(directory).st_dev != device:  # noqa: PTH116
                os.chmod(directory, 0o555)  # noqa: PTH101
        except OSError:
            pass


def main() -> None:
    command = sys.argv[1:]
    with open(f"{__file__.removesuffix('.py')}.marshal", "rb") as file:  # noqa: PTH123
        job = marshal.load(file)  # json would take longer to import than all the rest
    if job["landlock"]:
        restrict_unix_sockets()
    restore_symlinks(job["links"])
    create_directories(job["writable_directories"])
    deny_writes(job["denied_directories"])
    if job["ports"]:
        forward_ports(job["ports"], job["socat"])
    # Importing the `signal` module would add a third to this script's run time.
    for signal_number in _SIGNALS_IGNORED_BY_PYTHON:
        ctypes.CDLL(None).signal(signal_number, None)
    os.execvpe(command[0], command, {**os.environ, "HIVE_ENTERED": "1"})


if __name__ == "__main__":
    main()
