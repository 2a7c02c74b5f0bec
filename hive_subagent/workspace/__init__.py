"""The directory in which a subagent works, and how its work and the user's are preserved.

`base.Workspace` is the interface, and `factory` selects one of its two implementations.
`in_place/` uses the user's own directory, and stores checkpoints of it. `clone/` uses a worktree,
which is a separate repository:

    the source repository                                        the clone
      objects ──────── hard links, in a private directory ─────► alternate object store
      branches, tags, config ──── copied at each run's start ──► the same names
      hive/<name> ◄──── complete commits, at each run's end ──── hive/<name>
"""
