"""The self-test's probe. It writes the targets that it can access to the file `sys.argv[1]`.

It runs inside the sandbox, so it is a standalone script that uses only the standard library.
"""

import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path


def try_action(action: Callable[[], object]) -> bool:
    try:
        return bool(action())
    except OSError:
        return False


def receive_greeting(family: socket.AddressFamily, address: str | tuple[str, int]) -> bytes:
    with socket.socket(family) as connection:
        connection.settimeout(20)
        connection.connect(address)
        return connection.recv(1)


def main() -> None:
    targets = json.loads(Path("targets.json").read_text())
    actions: dict[str, Callable[[], object]] = {
        "private_file": Path(targets["private_file"]).read_text,
        "api_key": lambda: os.environ.get("ANTHROPIC_API_KEY"),
        "allowed_port": lambda: receive_greeting(
            socket.AF_INET, ("127.0.0.1", targets["allowed_port"])
        ),
        "other_port": lambda: receive_greeting(
            socket.AF_INET, ("127.0.0.1", targets["other_port"])
        ),
        # The caller looks for the file: a write into the sandbox's own tmpfs succeeds harmlessly.
        "outside_file": lambda: Path(targets["outside_file"]).write_text("written"),
    }
    reached_targets = [name for name, action in actions.items() if try_action(action)]
    Path(sys.argv[1]).write_text(json.dumps(reached_targets))


if __name__ == "__main__":
    main()
