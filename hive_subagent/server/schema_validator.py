"""JSON Schema validation. It runs in a child process, since it may never terminate."""

import json
import sys
from typing import Any

import anyio

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.size_limits import MAX_OUTPUT_BYTES, validate_json_size

CPU_LIMIT_S = 1
_MAX_CONCURRENT_CHILDREN = 2
_CHILD_COMMAND = (sys.executable, "-P", "-m", "hive_subagent.server.schema_child", str(CPU_LIMIT_S))
_LIMIT_EXCEEDED_MESSAGE = f"takes over {CPU_LIMIT_S} s or too much memory to validate"


class SchemaValidator:
    def __init__(self) -> None:
        self._semaphore = anyio.Semaphore(_MAX_CONCURRENT_CHILDREN)

    async def check_schema(self, schema: dict[str, Any]) -> None:
        """Raise InvalidInputError if `schema` is invalid, or exceeds a limit when compiled."""
        if error := await self._run_child({"schema": schema}, _LIMIT_EXCEEDED_MESSAGE):
            raise InvalidInputError(f"output_schema: {error}. Correct it.")

    async def check_output(self, output: Any, schema: dict[str, Any] | None) -> None:
        """Raise InvalidInputError if `output` cannot be stored or does not match `schema`."""
        if error := validate_json_size(output, MAX_OUTPUT_BYTES):
            raise InvalidInputError(
                f"output {error}. Put it in a file, and call goal_reached again."
            )
        if schema is None:
            return
        job = {"schema": schema, "output": output}
        limit_message = f"output {_LIMIT_EXCEEDED_MESSAGE} against its schema"
        if error := await self._run_child(job, limit_message):
            raise InvalidInputError(f"{error}. Correct it and call goal_reached again.")

    async def _run_child(self, job: dict[str, Any], limit_message: str) -> str | None:
        """Return the validation error of `job`, or `limit_message` if the child is killed."""
        async with self._semaphore:
            # Use a new session, so that Ctrl-C at the daemon's terminal does not reach the child.
            process = await anyio.run_process(
                _CHILD_COMMAND, input=json.dumps(job).encode(), check=False, start_new_session=True
            )
        if result_lines := process.stdout.splitlines():
            error: str | None = json.loads(result_lines[-1])
            return error
        if process.returncode < 0:
            return limit_message
        stderr = process.stderr.decode(errors="replace")
        raise RuntimeError(f"the schema validation process failed: {stderr}")
