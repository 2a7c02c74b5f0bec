"""Runs one shell command, and prints its exit code and the end of its output.

It is a script, since it runs inside the sandbox: Claude Code's Bash tool reports neither. It reads
job.marshal from its directory. Importing json, pathlib or subprocess would triple its startup time.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum, which is slow
import marshal
import os
import select
import sys
import time

OUTPUT_TAIL_BYTES = 4_000
EXIT_COMMAND_NOT_FOUND = 127
BACKGROUND_NICENESS = 10
CANCEL_GRACE_PERIOD_S = 0.5


def main() -> None:
    job_file = os.path.join(os.path.dirname(__file__), "job.marshal")  # noqa: PTH118, PTH120
    with open(job_file, "rb") as file:  # noqa: PTH123
        job = marshal.load(file)
    # `claude` reports no error if a managed setting has disabled its sandbox.
    if "denied_path" in job and os.path.exists(job["denied_path"]):  # noqa: PTH110
        sys.exit("Nothing ran, as claude did not turn its sandbox on. See its managed settings.")
    exit_code, tail = run_shell_command(
        job["command"], job["timeout_s"], job["is_background"], job["cancel_path"]
    )
    if exit_code is None:
        tail += f"\n[stopped after {job['timeout_s']:g} s]".encode()
    missing_program = ""
    if exit_code == EXIT_COMMAND_NOT_FOUND:
        missing_program = find_missing_program(job["command"])
    print(f"{job['nonce']}:{exit_code}:{tail.hex()}:{missing_program.encode().hex()}:", flush=True)
    # The Bash tool may treat exit code 1 as success. `sys.exit` would finalize Python first.
    os._exit(0 if exit_code == 0 else 3)


def run_shell_command(
    command: str, timeout_s: float, is_background: bool, cancel_path: str
) -> tuple[int | None, bytes]:
    """Return the exit code of `command`, or None after `timeout_s`, and the end of its output.

    Once `cancel_path` exists, the command gets SIGTERM and CANCEL_GRACE_PERIOD_S to exit.
    """
    deadline = time.monotonic() + timeout_s
    read_fd, write_fd = os.pipe()
    pid = spawn_shell(command, write_fd, is_background)
    os.close(write_fd)
    exit_code, tail, is_open = None, b"", True
    while time.monotonic() < deadline and (is_open or exit_code is None):
        if cancel_path and os.path.exists(cancel_path):  # noqa: PTH110
            cancel_path, deadline = "", min(deadline, time.monotonic() + CANCEL_GRACE_PERIOD_S)
            terminate_session(pid)
        if select.select([read_fd] if is_open else [], [], [], 0.05 if is_open else 0.001)[0]:
            chunk = os.read(read_fd, 1 << 16)
            tail, is_open = (tail + chunk)[-OUTPUT_TAIL_BYTES:], bool(chunk)
        if exit_code is None and (wait_result := os.waitpid(pid, os.WNOHANG))[0]:
            exit_code = os.waitstatus_to_exitcode(wait_result[1])
            # Drain the pipe, but do not wait for a background process that holds it open.
            deadline = min(deadline, time.monotonic() + 0.2)
    return exit_code, tail


def terminate_session(pid: int) -> None:
    try:  # noqa: SIM105 - contextlib is slow to import
        os.killpg(pid, _signal.SIGTERM)
    except OSError:  # it has exited, or has not created its session yet
        pass


def spawn_shell(command: str, output_fd: int, is_background: bool) -> int:
    """Run `command` in a new session, so that its `kill 0` misses this process. Return its pid.

    `os.posix_spawn` is no substitute: whether it has `setsid` depends on how Python was built.
    """
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        if is_background:
            lower_priority()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # ignored by Python
            _signal.signal(signal_number, _signal.SIG_DFL)
        os.execvp("bash", ["bash", "-c", command])
    except OSError as error:
        os.write(output_fd, f"Cannot run bash: {error}".encode())
    finally:
        os._exit(EXIT_COMMAND_NOT_FOUND)


def lower_priority() -> None:
    """Linux may share the CPU among sessions first, so the session gets the niceness too."""
    os.nice(BACKGROUND_NICENESS)
    try:
        with open("/proc/self/autogroup", "w") as file:  # noqa: PTH123
            file.write(str(BACKGROUND_NICENESS))
    except OSError:
        pass


def find_missing_program(command: str) -> str:
    """Return a program that `command` names and that is not installed, or "".

    Paths in the working directory are ignored, since the subagent could create them.
    """
    import re
    import shlex
    import subprocess
    from contextlib import suppress

    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = starts_command = True
    with suppress(ValueError):  # quoting that only bash understands
        for word in words:
            if word in (";", "&&", "||", "|", "&", "("):
                starts_command = True
            elif starts_command and not re.match(r"\w+=", word):
                starts_command = False
                is_program_name = re.fullmatch(r"[\w.+-]+|/[\w./+-]+", word)
                if is_program_name and not word.startswith(os.getcwd()):  # noqa: PTH109
                    lookup_argv = ["bash", "-c", 'type -t "$0"', word]
                    if subprocess.run(lookup_argv, capture_output=True).returncode:
                        return word
    return ""


if __name__ == "__main__":
    main()
