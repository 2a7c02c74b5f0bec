"""One checkpoint, as its JSON file stores it. A new field needs a default."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hive_subagent.workspace.in_place.repositories import SavedRepository
from hive_subagent.workspace.in_place.tree_writer import EMPTY_TREE

type CheckpointKind = Literal["run", "end", "restore"]

# The fields whose JSON key differs from their name.
_KEY_BY_FIELD = {
    "root": "top",
    "state_files": "replaced",
    "fallback_files": "fallback",
    "ignored_tree": "ignored",
}
_FIELD_BY_KEY = {key: name for name, key in _KEY_BY_FIELD.items()}


@dataclass(frozen=True)
class RestoreRecord:
    """The changes that a restore planned. An interrupted one made only some of them."""

    blobs: dict[str, str]  # by path; all zeros for a deletion
    repositories: list[SavedRepository]
    target_created_at: float
    run: int | None  # its target was the checkpoint before this run,
    state: int | None  # or before this restore
    is_undo: bool


@dataclass(frozen=True)
class Checkpoint:
    tree: str
    modes: dict[str, int]  # of files that git alone would restore with other permissions
    repositories: list[SavedRepository]
    ignored_tree: str = EMPTY_TREE  # a tree of the saved files that git ignores
    excluded: list[str] | None = None  # ignored paths that are regenerable or unsaved
    protected: list[str] = field(default_factory=list)  # the unsaved ones to write-protect
    enclosing_commit: str = ""  # HEAD of a repository whose root is above the directory
    created_at: float = 0
    restore: RestoreRecord | None = None  # the restore that overwrote this state

    @property
    def is_legacy(self) -> bool:
        """Whether an earlier release wrote it, which saved only some of the ignored files."""
        return self.excluded is None

    def find_repository(self, root: str) -> SavedRepository | None:
        return next((saved for saved in self.repositories if saved.root == root), None)


def encode_checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    return asdict(
        checkpoint,
        dict_factory=lambda items: {_KEY_BY_FIELD.get(name, name): value for name, value in items},
    )


def decode_checkpoint(stored: dict[str, Any]) -> Checkpoint:
    fields = _decode_fields(stored)
    if record := fields.get("restore"):
        fields["restore"] = RestoreRecord(**_decode_fields(record))
    return Checkpoint(**fields)


def _decode_fields(stored: dict[str, Any]) -> dict[str, Any]:
    fields = {_FIELD_BY_KEY.get(key, key): value for key, value in stored.items()}
    if "repositories" in fields:
        fields["repositories"] = [
            SavedRepository(**_decode_fields(item)) for item in fields["repositories"]
        ]
    return fields
