"""The directory states that `restore` saved before overwriting them, as API responses."""

from typing import Required, TypedDict


class SavedState(TypedDict, total=False):
    """A state that an earlier release saved has only `state` and `saved_at`."""

    state: Required[int]  # the argument of `restore` that returns to it
    saved_at: Required[str]
    restored_to: str  # the target of the restore that overwrote it, such as "run 2" or "state 1"
    files: int  # how many files that restore wrote or deleted
    paths: list[str]  # the first few of those files
    refs: list[str]
    interrupted: bool  # that restore did not complete


class SavedStates(TypedDict):
    name: str
    states: list[SavedState]  # newest first
