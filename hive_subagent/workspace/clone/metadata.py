"""What the daemon stores about a clone, in a versioned JSON file in its private directory."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from hive_subagent.core.errors import UnavailableError
from hive_subagent.fs import text_files

METADATA_FILE = "memory.json"
VERSION = 2

# Version 1 has no `version` key, and these names.
_KEYS_RENAMED_IN_VERSION_2 = {
    "ready": "is_created",
    "base": "base_commit",
    "algorithm": "object_format",
    "config": "git_config",
    "unknown_filters": "untrusted_filters",
    "hooks": "hooks_path",
    "sparse": "sparse_patterns",
    "excludes": "exclude_patterns",
    "shallow": "shallow_commits",
    "inherited": "inherited_tips",
    "delivered": "delivered_commit",
    "head": "head_commit",
    "ignored_work": "ignored_edited_paths",
    "submodules": "submodule_commits",
    "gitlinks": "gitlink_paths",
    "lent": "copied_paths",
    "from_setup": "setup_blob_ids",
    "accounted": "unmodified_blob_ids",
    "merged_in": "merged_commits",
    "conflicts": "conflict_blob_ids",
}


@dataclass
class CloneMetadata:
    """The daemon's record of one clone, stored as METADATA_FILE in its private directory."""

    owner: str = ""
    is_created: bool = False  # creation has completed
    base_commit: str = ""
    object_format: str = "sha1"
    git_config: str = ""  # written to .git/config before each use
    untrusted_filters: list[str] = field(default_factory=list)
    hooks_path: str = ".git/hooks"
    sparse_patterns: str = ""  # of the source's sparse checkout
    exclude_patterns: str = ""  # the source's info/exclude
    shallow_commits: str = ""
    sandboxed: bool = False

    copied_refs: dict[str, str] = field(default_factory=dict)  # the source's, at the last copy
    inherited_tips: list[str] = field(default_factory=list)  # the user's tips at creation
    delivered_commit: str = ""  # the tip of the source branch at the last delivery or refresh
    head_commit: str = ""  # the tip of the clone's branch at that time
    git_was_killed: bool = False
    was_linked: bool = False  # it was a linked worktree, in format 1
    # The ignored work that the last commit omitted.
    ignored_edited_paths: list[str] = field(default_factory=list)

    # The last recorded commit of each submodule that is checked out.
    submodule_commits: dict[str, str] = field(default_factory=dict)
    gitlink_paths: list[str] = field(default_factory=list)  # all gitlinks of the base commit
    # Copied from the source checkout, and never committed.
    copied_paths: list[str] = field(default_factory=list)
    # The output of `setup`. A file is not work while it has this blob id.
    setup_blob_ids: dict[str, str] = field(default_factory=dict)
    # Files that git reports as modified, but that are not work while they have this blob id.
    unmodified_blob_ids: dict[str, str] = field(default_factory=dict)

    merged_commits: list[str] = field(default_factory=list)  # `onto` commits, oldest first
    # The blob id of each conflicted file, as the daemon's last merge left it.
    conflict_blob_ids: dict[str, str] = field(default_factory=dict)

    is_complete: bool = False  # it has all files, even if the source's checkout is sparse


def load_metadata(private_directory: Path, owner: str) -> CloneMetadata:
    """Return the stored metadata, or the defaults if there is none of the session `owner`.

    Raises UnavailableError if a newer release wrote the file.
    """
    path = private_directory / METADATA_FILE
    stored = json.loads(text_files.read_regular_file(path) or "{}")
    version = stored.pop("version", 1)
    if version > VERSION:
        raise UnavailableError(
            f"{path} has version {version}, and this release reads up to {VERSION}."
            " Upgrade hive-subagent."
        )
    if version == 1:
        stored = {_KEYS_RENAMED_IN_VERSION_2.get(key, key): value for key, value in stored.items()}
    # Earlier releases also stored the state of a reused verification clone.
    names = stored.keys() & {entry.name for entry in fields(CloneMetadata)}
    metadata = CloneMetadata(**{name: stored[name] for name in names})
    return metadata if metadata.owner == owner else CloneMetadata(owner)


def store_metadata(private_directory: Path, metadata: CloneMetadata) -> None:
    """Replace the file atomically, in the current version."""
    text = json.dumps({"version": VERSION, **asdict(metadata)})
    text_files.write_atomically(private_directory / METADATA_FILE, text)
