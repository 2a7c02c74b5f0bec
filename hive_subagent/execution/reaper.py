"""The clean-up steps that `claude` needs, and the entry point of the reaper process."""

import sys
from pathlib import Path

from hive_subagent.claude import placeholders, token_refresh
from hive_subagent.processes.hooks import CleanupHooks
from hive_subagent.processes.reaper import run_reaper

CLEANUP_HOOKS = CleanupHooks(
    get_stop_lock=token_refresh.get_lock_path,
    is_stop_lock_held=token_refresh.is_in_progress,
    remove_placeholders=placeholders.remove_placeholders,
    reaper_module=__name__,
)

if __name__ == "__main__":
    run_reaper(Path(sys.argv[1]), CLEANUP_HOOKS)
