"""Lists the Unix sockets that are bound on this machine."""

from contextlib import suppress

import psutil


def list_unix_socket_addresses() -> list[str]:
    """Return the socket addresses. On macOS, a user other than root gets only that user's own."""
    with suppress(psutil.AccessDenied):
        return [str(socket.laddr) for socket in psutil.net_connections("unix")]
    addresses: list[str] = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            sockets = psutil.Process(pid).net_connections("unix")
            addresses += (str(socket.laddr) for socket in sockets)
    return addresses
