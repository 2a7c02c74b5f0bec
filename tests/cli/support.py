"""Helpers for the CLI tests."""

import json
import os
import pty
import re
import select
import subprocess
import termios
from contextlib import suppress

from hive_subagent.testing import wait_until

_CONTROL_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-9;?<>=]*[ -/]*[@-~]")


def get_stdout(result, code=0):
    """Assert that `result` has the exit code `code`, and return its stdout."""
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout


def run_json_command(rig, command, *arguments, code=0, **options):
    """Run `command` with --json, assert the exit code `code`, and return the parsed output."""
    result = rig.run_cli(*command.split(), "--json", *arguments, **options)
    return json.loads(get_stdout(result, code))


def get_error_message(result, code):
    """Assert that `result` has the exit code `code`, and return its stderr on one line."""
    get_stdout(result, code)
    assert "Traceback" not in result.stderr
    return " ".join(result.stderr.replace("│", " ").split())


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class PseudoTerminal:
    def __init__(self, rig, arguments):
        self._master_fd, child_fd = pty.openpty()
        termios.tcsetwinsize(child_fd, (24, 80))
        self._output_bytes = b""
        self.process = subprocess.Popen(
            [*rig.command, *arguments],
            env={**rig.env, "TERM": "xterm-256color"},
            cwd=rig.folder,
            stdin=child_fd,
            stdout=child_fd,
            stderr=child_fd,
            start_new_session=True,
        )
        os.close(child_fd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.wait_for_exit()
        os.close(self._master_fd)

    def read_raw_output(self):
        # Linux raises EIO once the child's side is closed
        with suppress(OSError):
            while select.select([self._master_fd], [], [], 0)[0]:
                if not (chunk := os.read(self._master_fd, 65536)):
                    break
                self._output_bytes += chunk
        return self._output_bytes.decode(errors="replace")

    def read_text(self):
        return _CONTROL_SEQUENCE_PATTERN.sub("", self.read_raw_output())

    def wait_for_text(self, text):
        with suppress(TimeoutError):
            wait_until(lambda: text in self.read_text(), 90)
        assert text in self.read_text()

    def send_input(self, text):
        os.write(self._master_fd, text.encode())

    def wait_for_exit(self):
        def has_exited():
            self.read_raw_output()  # a full buffer would block the child
            return self.process.poll() is not None

        wait_until(has_exited, 90)
        return self.process.returncode
