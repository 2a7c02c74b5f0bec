"""The command line: a thin HTTP client.

Only the module of the requested command is imported. To keep startup fast, modules that common
commands share must not import the request models, the settings or the server at module level.
"""

import gc
import io
import sys


def main() -> None:
    # Modules live as long as the process, so exclude them from garbage collection. Its passes
    # during import and at exit would take a fifth of a short command's time.
    gc.disable()
    from hive_subagent.cli.app import build_cli

    app = build_cli(sys.argv[1] if sys.argv[1:] else None)
    gc.freeze()
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not use UTF-8
    app(prog_name="hive-subagent")
