"""Read command input from arguments, files and stdin."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.size_limits import MAX_PROMPT_BYTES

_STDIN_PATH = Path("-")


def read_prompt(argument: str | None, file: Path | None) -> str:
    """Return `argument`, or the text of `file`. With neither, or with `-`, read stdin."""
    if argument is not None and file:
        raise InvalidInputError("there is a prompt and --prompt-file. Give one of them.")
    if argument is not None and argument != "-":
        return argument
    if not argument and not file and sys.stdin.isatty():
        raise InvalidInputError(
            "there is no prompt. Give it as an argument, with --prompt-file or on stdin."
        )
    return read_text(file or _STDIN_PATH)


def parse_json_option(option: str, value: str) -> Any:
    """Parse `value`, a JSON object or the path of a JSON file. Errors name `option`."""
    try:
        return json.loads(value if value.lstrip().startswith("{") else read_text(Path(value)))
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{option} is not JSON ({error}). Correct it.") from None


def parse_env_options(option: str, items: list[str]) -> dict[str, str]:
    """Parse `items` of the form NAME=VALUE or NAME. Errors name `option`.

    NAME alone takes its value from this process's environment, which keeps a secret out of `ps`.
    """
    variables = {}
    for item in items:
        name, separator, value = item.partition("=")
        if not separator and name not in os.environ:
            raise InvalidInputError(
                f"{option} {name} has no value. Use NAME=VALUE, or export it first."
            )
        variables[name] = value if separator else os.environ[name]
    return variables


def read_text(path: Path, max_bytes: int = MAX_PROMPT_BYTES) -> str:
    """Return the UTF-8 text of `path`, or of stdin for `-`, without its byte order mark."""
    source = "stdin" if path == _STDIN_PATH else path
    try:
        with sys.stdin.buffer if path == _STDIN_PATH else path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise InvalidInputError(
                f"{source} is over {max_bytes >> 20} MiB."
                " Put large data in a file and refer to its path."
            )
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInputError(
            f"cannot read {source} ({error.strerror}). Check the path."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{source} is not UTF-8 text (line {line}). Save it as UTF-8."
        ) from None
