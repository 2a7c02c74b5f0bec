"""Run the real `claude` without an account: a scripted Messages API, and a daemon that uses it."""

from hive_subagent.testing.api import Script, ScriptedAPI
from hive_subagent.testing.rig import Rig, ToolError, wait_until
from hive_subagent.testing.steps import (
    Call,
    Fail,
    Request,
    Say,
    Stall,
    Step,
    bash,
    goal_reached,
    need_help,
    write_file,
)

__all__ = [
    "Call",
    "Fail",
    "Request",
    "Rig",
    "Say",
    "Script",
    "ScriptedAPI",
    "Stall",
    "Step",
    "ToolError",
    "bash",
    "goal_reached",
    "need_help",
    "wait_until",
    "write_file",
]
