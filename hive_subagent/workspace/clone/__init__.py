"""The workspace of a subagent that has a worktree: a clone of the source repository.

`workspace.CloneWorkspace` is the entry point, and `model.Clone` is the clone on disk. The source
repository is the user's. The subagent can write the clone's `.git`, so `sanitize_git_dir` must run
before the daemon's git does.
"""
