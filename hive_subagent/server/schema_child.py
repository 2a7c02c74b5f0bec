"""The child process that validates one schema, or one output against its schema.

It reads {"schema", "output"?} as JSON, and prints each result as a line of JSON: an error message,
or null. A later line is more precise than an earlier one, so the parent uses the last line printed
before the process exited or was killed.
"""

import json
import resource
import signal
import sys

from hive_subagent.api.schema import validate_output, validate_schema

_MEMORY_LIMIT_BYTES = 1 << 30


def main(cpu_limit_s: float) -> None:
    job = json.load(sys.stdin.buffer)
    _set_resource_limits(cpu_limit_s)
    if "output" not in job:
        _print_result(validate_schema(job["schema"]))
    elif _print_result(validate_output(job["output"], job["schema"], locate_error=False)):
        _print_result(validate_output(job["output"], job["schema"]))


def _set_resource_limits(cpu_limit_s: float) -> None:
    """Set limits that the kernel enforces, even in native code or after the daemon has exited."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # macOS rejects a limit this low
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)


def _print_result(error: str | None) -> str | None:
    print(json.dumps(error), flush=True)
    return error


if __name__ == "__main__":
    main(float(sys.argv[1]))
