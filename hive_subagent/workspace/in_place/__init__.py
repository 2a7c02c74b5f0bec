"""Checkpoints of the user's directory, for a subagent that has no worktree.

A checkpoint holds the files that are not regenerable, byte for byte, and each repository's refs,
index and history. Nothing is hard-linked, since the subagent can write to the originals.

There are three kinds: `run` before a run, `end` after it, and `restore` before a restore. A
checkpoint of the last kind is a saved state.
"""
