"""The child process that parses Markdown and highlights code. It exits at the end of stdin.

Each input line is a JSON list of jobs, and each output line is the list of their results. The
result of a job that fails or exceeds the CPU limit is null.
"""

import json
import signal
import sys
from collections.abc import Callable
from typing import Any

from hive_subagent.server.markup import highlighter, markdown

_JOB_HANDLERS: dict[str, Callable[..., Any]] = {
    "markdown": markdown.parse_markdown,
    "patch": highlighter.highlight_patch,
}


class _CpuTimeoutError(BaseException):
    """Derives from BaseException, since a lexer might catch Exception."""


def main(cpu_limit_s: float) -> None:
    signal.signal(signal.SIGPROF, _raise_timeout)
    for line in sys.stdin.buffer:
        jobs, results = json.loads(line), []
        try:
            signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)
            for job in jobs:
                results.append(_run_job(*job))
            signal.setitimer(signal.ITIMER_PROF, 0)
        except _CpuTimeoutError:
            results += [None] * (len(jobs) - len(results))
        print(json.dumps(results), flush=True)


def _run_job(kind: str, *arguments: Any) -> Any:
    handler = _JOB_HANDLERS[kind]
    try:
        return handler(*arguments)
    except Exception:  # any of hundreds of lexers can fail on unexpected input
        return None


def _raise_timeout(*_: object) -> None:
    raise _CpuTimeoutError


if __name__ == "__main__":
    main(float(sys.argv[1]))
