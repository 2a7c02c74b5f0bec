"""Runs the project's commit-msg hook, in the sandbox, on the message of a merge commit."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hive_subagent.core import prompts
from hive_subagent.core.records import Subagent
from hive_subagent.core.text import replace_invalid_utf8, truncate_middle
from hive_subagent.fs import files, text_files
from hive_subagent.git.repository import Repository
from hive_subagent.processes.children import ProcessManager
from hive_subagent.verification.verifier import CommandCallback

_MAX_OUTPUT_LENGTH = 600


@dataclass(frozen=True)
class HookResult:
    message: str = ""  # the accepted message, with the hook's edits; empty if all were rejected
    error: str = ""
    was_skipped: bool = False  # there is no sandbox to run the hook in


def has_message_hook(repository: Repository) -> bool:
    """Return whether `repository` has a commit-msg hook, as a file or in its git config."""
    config_entries = repository.git.list_config()
    if any(key.startswith("hook.") and value == "commit-msg" for key, value in config_entries):
        return True
    hooks_path = dict(config_entries).get("core.hookspath") or repository.common_dir / "hooks"
    return os.access(repository.root / Path(hooks_path).expanduser() / "commit-msg", os.X_OK)


@dataclass(frozen=True)
class MessageHook:
    processes: ProcessManager
    run_command: CommandCallback

    async def run_in_worktree(self, agent: Subagent, messages: Sequence[str]) -> HookResult:
        """Run the hook in the clone of `agent` on each of `messages`, until it accepts one."""
        if not can_run_hooks(agent):
            return HookResult(messages[0], was_skipped=True)
        assert agent.location.worktree
        path = Path(agent.location.worktree.path, ".git", "COMMIT_EDITMSG")
        quoted_path, errors = shlex.quote(str(path)), []
        for message in messages:
            exit_code, output_tail, *_ = await self.run_command(
                agent,
                f"printf %s {shlex.quote(message)} > {quoted_path}"
                f" && git hook run --ignore-missing commit-msg -- {quoted_path}",
            )
            if exit_code == 0:
                return HookResult(_read_edited_message(path) or message)
            subject = message.partition("\n")[0]
            failure = _format_failure(exit_code, output_tail)
            errors.append(f"the commit-msg hook rejected {subject!r}: it {failure}")
        return HookResult(error=errors[0])


def can_run_hooks(agent: Subagent) -> bool:
    """A subagent can modify the hooks, so they run only where its commands are sandboxed."""
    return agent.location.sandbox in ("on", "external")


def _read_edited_message(path: Path) -> str:
    """Return the message that the hook left in `path`, or "" if it is blank or unreadable."""
    if not files.has_symlink_free_parent(path):
        return ""
    message = replace_invalid_utf8(text_files.read_regular_file(path))
    return message.replace("\0", "") if message.strip() else ""


def _format_failure(exit_code: int | None, output_tail: str) -> str:
    return prompts.format_command_result(
        exit_code, truncate_middle(output_tail, _MAX_OUTPUT_LENGTH)
    )
