"""Detects instruction files that are symlinks to denied paths.

`claude` reads CLAUDE.md and similar files outside the sandbox, and follows symlinks. So a
repository, or the subagent itself, could have any of the user's files sent to the model.
"""

import os
from pathlib import Path

from hive_subagent.claude.sandbox_policy import SandboxPolicy, is_inside

_INSTRUCTION_FILE_NAMES = (
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
    ".claude/CLAUDE.md",
    ".claude/AGENTS.md",
)


def find_unsafe_instruction_files(policy: SandboxPolicy, directory: Path) -> list[Path]:
    """Return the instruction files of `directory` that link to denied paths and are not skipped."""
    directories = (
        path
        for path in (directory, *directory.parents)
        if path.is_relative_to(policy.workspace_root)
    )
    files = (path / name for path in directories for name in _INSTRUCTION_FILE_NAMES)
    return [
        file
        for file in files
        if file not in policy.skipped_instructions and _links_to_denied_path(policy, file)
    ]


def _links_to_denied_path(policy: SandboxPolicy, file: Path) -> bool:
    target = Path(os.path.realpath(file))
    if is_inside(target, [Path("/proc")]) or policy.is_always_denied(target):
        return True
    # Allow a target with an instruction file's name: users often link to one in their dotfiles.
    return not policy.can_read(target) and not target.name.upper().endswith(
        ("CLAUDE.MD", "AGENTS.MD")
    )
