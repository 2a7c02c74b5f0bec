"""The merge queue: one for each target branch.

Each candidate is built on the one ahead, on the assumption that it will land, and their checks run
at once. Only the head of the queue lands or fails, since only its parent is the target's tip.

    main ◄── a ◄── b ◄── c        b's check fails: c is rebuilt on a at once,
    main ◄── a ◄── c              and b is handed back after a has landed.

A batch is a candidate with several branches. If it fails, its halves enter the queue again.

The queue stores nothing of its own. Each step is an event of the subagents that it concerns, and
the order follows from their records (core/merge_order.py), so a restart only repeats a step.
"""

from hive_subagent.supervisor.merge_queue.registry import MergeQueueRegistry

__all__ = ["MergeQueueRegistry"]
