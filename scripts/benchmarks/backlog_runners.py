"""Three ways to get a backlog onto main: a shell script, marshal-agents and this daemon.

Each runner takes a rig and the `verify` command. `land_tasks` runs the named tasks and merges those
that pass. `prepare_branches` followed by `merge_branches` does the same in two steps.
"""

import shlex
import subprocess

from hive_subagent.claude.program import get_bundled_claude_path
from scripts.benchmarks.clients import connect_to_daemon
from scripts.benchmarks.implementations import CONCURRENCY, MarshalAgents

GROUP = "backlog"


def build_prompt(name):
    return f"<{name}>"


class ShellRunner:
    """Runs bare `claude` in parallel worktrees, then merges and checks the branches one by one."""

    def __init__(self, rig, verify):
        self._rig, self._verify = rig, verify

    def land_tasks(self, names):
        self.prepare_branches(names)
        self.merge_branches(names)

    def prepare_branches(self, names):
        claude = shlex.quote(str(get_bundled_claude_path()))
        task_script = (
            f"cd ../trees/$0; {claude} -p {shlex.quote(build_prompt('{}'))}"
            " --permission-mode acceptEdits </dev/null; git add -A; git commit -qm $0"
        )
        self._run_script(
            'for name; do git worktree add -q -b "$name" "../trees/$name"; done\n'
            f"printf '%s\\n' \"$@\" | xargs -P {CONCURRENCY} -I {{}}"
            f" sh -ec {shlex.quote(task_script)} {{}}",
            names,
        )

    def merge_branches(self, names):
        self._run_script(
            'for name; do git merge -q --no-ff --no-edit "$name"\n'
            f"{self._verify} || git reset -q --hard HEAD^; done",
            names,
        )

    def close(self):
        """Do nothing, since no process outlives a call."""

    def _run_script(self, script, arguments):
        # Not `rig.run_command`, whose timeout is too short for a long backlog.
        argv = ["bash", "-ec", script, "bash", *arguments]
        result = subprocess.run(
            argv, cwd=self._rig.folder, env=self._rig.env, capture_output=True, check=False
        )
        assert result.returncode == 0, result.stderr


class MarshalRunner(MarshalAgents):
    """marshal-agents checks each branch in its worktree. It does not check the merged result."""

    def __init__(self, rig, verify):
        super().__init__(rig, verify=shlex.split(verify))

    def land_tasks(self, names):
        jobs = [{"client": "claude", "goal": build_prompt(name)} for name in names]
        arguments = {"jobs": jobs, "max_concurrency": CONCURRENCY}
        response = self.send_rpc("tools/call", name="run_many", arguments=arguments)
        for job in response["structuredContent"]["result"]:
            if job["primary"]["status"] != "verify_failed":
                self.merge_run(job["primary"])


class DaemonRunner:
    """This daemon with its default settings. Each `start` gets `options`."""

    def __init__(self, rig, verify, **options):
        self._client = connect_to_daemon(rig.serve())
        self._options = {"dir": rig.folder, "worktree": True, "verify": verify, **options}

    def land_tasks(self, names):
        self.prepare_branches(names, auto_merge=True)

    def prepare_branches(self, names, **options):
        options |= self._options
        for name in names:
            self._client.call_tool(
                "start", name=name, prompt=build_prompt(name), group=GROUP, **options
            )
        self._wait_for_all(names)

    def merge_branches(self, names):
        self._client.call_tool("merge", names=names)
        self._wait_for_all(names)

    def close(self):
        """Do nothing, since the rig stops the daemon."""

    def _wait_for_all(self, names):
        while names:  # `wait` returns early for a question
            response = self._client.call_tool("wait", names=names, until="all")
            assert response["settled"], response
            for view in response["settled"]:
                assert view["state"] in ("done", "merged", "need_help"), view
            names = response["pending"]


class BaselineRunner(DaemonRunner):
    """The daemon of the checkout `baseline`, which may lack `group` and `auto_merge`."""

    def __init__(self, rig, verify, baseline):
        rig.env["PYTHONPATH"] = str(baseline.resolve())
        super().__init__(rig, verify)

    def land_tasks(self, names):
        for name in names:
            self._client.call_tool("start", name=name, prompt=build_prompt(name), **self._options)
        self._wait_for_all(names)
        self.merge_branches(names)
