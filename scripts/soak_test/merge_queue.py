"""Random backlogs through the merge queue, with a kill of the daemon at each step of the queue.

After each backlog, these invariants must hold:

1. Every first-parent commit of main passes the check, in an independent clone.
2. Every good task is on main, and has started from the work of its dependencies.
3. No bad task is on main, nor any task that depends on one.
4. No candidate ref, check directory, lock or process is left.
"""

import itertools
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from hive_subagent.core.states import LIVE_STATES
from hive_subagent.core.transitions import MAX_RESTARTS
from hive_subagent.merge.checkout_recovery import STATE_DIRECTORY_NAME
from hive_subagent.testing import Say, bash, wait_until
from hive_subagent.verification.slot import SLOT_NAME_GLOB
from hive_subagent.workspace.storage_paths import STORAGE_DIRECTORY_NAME

SETTLE_TIMEOUT_S = 120
CLEANUP_TIMEOUT_S = 30
# A backlog can end without reaching a step, as when no candidate passes before the one ahead.
MAX_BACKLOGS_PER_STEP = 3
QUEUE_STEPS = ("candidate built", "checking", "checked", "moving the target", "target moved")
# In each backlog: two tasks conflict as text, two conflict in behaviour, and one fails by itself.
_TASK_KINDS = ("good", "good", "text", "text", "duplicate", "duplicate", "bad")

_CHECK_SCRIPT = """\
test -z "$(find . -name '*.bad')" && test -z "$(cat ./*.id | sort | uniq -d)" &&
    ! grep -q '^[<=>|]' shared
"""
# The random duration lets a candidate pass before the one ahead of it.
_VERIFY_COMMAND = "sleep 0.$((RANDOM % 3 * 3 + 1))01; sh check.sh"
# The model runs it in every turn. It is idempotent, since a restart can repeat a turn.
_TASK_SCRIPT = """\
name=$(basename "$(git branch --show-current)")
test -e "$name.id" || { ls ./*.id > "$name.base"; echo "$name" > "$name.id"; }
case $name in
*-bad) touch "$name.bad" ;;
*-text) sed -i '/^[<=>|]/d' shared; grep -qx "$name" shared || echo "$name" >> shared ;;
*-duplicate)
    backlog=${name%%-*}
    echo "$name" > "$name.id"
    grep -qx "$backlog" ./*.id || echo "$backlog" > "$name.id" ;;
esac
git add -A
"""


@dataclass(frozen=True)
class Task:
    name: str
    dependency: Task | None

    @property
    def can_start(self):
        return not self.dependency or self.dependency.should_land

    @property
    def should_land(self):
        return self.can_start and not self.name.endswith("-bad")


def choose_model_step(request):
    """Run the task script once after each prompt."""
    last_content = request.body["messages"][-1]["content"]
    return Say("ok") if "tool_use_id" in str(last_content) else bash("sh task.sh")


class QueueSoak:
    """Adds its statistics to `counts`, and each broken invariant to `errors`."""

    def __init__(self, rig, seed, counts, errors):
        self.rig, self.rng = rig, random.Random(f"{seed} queue")
        self.counts, self.errors = counts, errors
        self._backlog_numbers = itertools.count()
        rig.api.default_step = choose_model_step
        files = {"check.sh": _CHECK_SCRIPT, "task.sh": _TASK_SCRIPT}
        rig.commit_files(files | {"base.id": "base\n", "shared": "base\n"})
        rig.configure_daemon(on_restart="resume", linger_s=1, spare=False)

    def run_backlogs(self, cycle_count):
        """Run backlogs until the daemon has been killed `cycle_count` times at each step."""
        self.rig.serve()
        for _ in range(cycle_count):
            remaining_steps = set(QUEUE_STEPS)
            for _ in range(MAX_BACKLOGS_PER_STEP * len(QUEUE_STEPS)):
                self.run_backlog(remaining_steps)
                if not remaining_steps or any(self.errors.values()):
                    break
            else:
                self.errors["stuck"].append(f"the queue never reached {sorted(remaining_steps)}")

    def run_backlog(self, remaining_steps):
        """Run one backlog. Kill the daemon at any of `remaining_steps`, and remove that step."""
        group = f"q{next(self._backlog_numbers)}"
        base_commit = self.rig.run_git("rev-parse", "main")
        tasks = self.submit_tasks(group)
        kill_count = 0
        deadline = time.monotonic() + SETTLE_TIMEOUT_S
        while live_views := self.list_live_views(group, tasks):
            if time.monotonic() > deadline:
                self.errors["stuck"] += live_views
                break
            # By design, a turn that is interrupted more often than that is not resumed.
            if step := self.watch_for_step(remaining_steps if kill_count < MAX_RESTARTS else set()):
                self.rig.stop_daemon(signal.SIGKILL)
                kill_count += 1
                remaining_steps.remove(step)
                self.counts[f"daemon kills in the queue at: {step}"] += 1
                self.check_nothing_left(self.rig.list_subagent_processes)
                self.rig.serve()
                deadline = time.monotonic() + SETTLE_TIMEOUT_S
        self.check_history(base_commit)
        for task in tasks:
            self.check_task(task)
        self.rig.call("interrupt", group=group)
        self.check_nothing_left(self.list_leftovers)
        self.rig.call("remove", group=group, force=True)
        # An idle slot keeps its process and its private copies until its last user is removed.
        self.check_nothing_left(lambda: self.list_work_directories("*"))
        self.check_nothing_left(self.rig.list_subagent_processes)
        self.counts["backlogs"] += 1

    def submit_tasks(self, group):
        kinds = self.rng.sample(_TASK_KINDS, len(_TASK_KINDS))
        options = {
            "dir": self.rig.folder,
            "group": group,
            "worktree": True,
            "auto_merge": True,
            "verify": _VERIFY_COMMAND,
            "max_parallel_checks": 3,
        }
        tasks = []
        for index, kind in enumerate(kinds):
            # Only good tasks have dependencies, which would otherwise prevent the conflicts.
            dependency = self.rng.choice(tasks) if tasks and kind == "good" else None
            tasks.append(task := Task(f"{group}-{index}-{kind}", dependency))
            self.rig.call(
                "start",
                name=task.name,
                prompt="Run task.sh.",
                after=[dependency.name] if dependency else [],
                batch_size=self.rng.choice([1, 3, 3]),
                max_turns=2 if kind == "bad" else 20,
                **options,
            )
        return tasks

    def list_live_views(self, group, tasks):
        names = {task.name for task in tasks if task.can_start}
        views = self.rig.call("status", group=group)["subagents"]
        return [view for view in views if view["name"] in names and view["state"] in LIVE_STATES]

    def watch_for_step(self, steps):
        """Return one of `steps` as soon as the queue is at it, or None after about 50 ms."""
        queues = self.rig.send_request("GET", "/api/merge-queue").json()["queues"]
        entries = [entry for queue in queues for entry in queue["entries"]]
        if "checked" in steps and any(entry["step"] == "checked" for entry in entries):
            return "checked"
        if {"checking", "candidate built"} & steps and any(
            entry["step"] == "checking" and "commit" in entry for entry in entries
        ):
            step = "checking" if self.is_check_running() else "candidate built"
            if step in steps:
                return step
        # Moving the target takes milliseconds, and the API does not show it.
        git_directory = self.rig.folder / ".git"
        ref_path = git_directory / "refs/heads/main"
        initial_tip = ref_path.read_text()
        for _ in range(50):
            if "moving the target" in steps and (git_directory / "index.lock").exists():
                return "moving the target"
            if "target moved" in steps and ref_path.read_text() != initial_tip:
                return "target moved"
            time.sleep(0.001)
        return None

    def is_check_running(self):
        for process in psutil.Process(self.rig.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "sleep":
                    return True
        return False

    def check_history(self, base_commit):
        clone = self.rig.root / f"clone-{base_commit}"
        self.rig.run_git("clone", "--quiet", "--no-local", ".", clone)
        for commit in self.rig.run_git(
            "rev-list", "--first-parent", f"{base_commit}..main"
        ).split():
            self.rig.run_git("checkout", "--quiet", commit, cwd=clone)
            self.counts["queue commits"] += 1
            if self.rig.run_command(["sh", "check.sh"], clone).returncode:
                self.errors["rules"].append(f"{commit} on main fails the check")

    def check_task(self, task):
        view = self.rig.call("status", name=task.name)
        self.counts[f"queue tasks ended {view['state']}"] += 1
        self.counts["queue conflicts resolved"] += "resolved" in view.get("merged", {})

        def read_lines(path):
            return self.rig.run_command(["git", "show", f"main:{path}"]).stdout.split()

        is_on_main = bool(read_lines(f"{task.name}.id"))
        if not task.should_land:
            if is_on_main or view["state"] == "merged":
                self.errors["rules"].append(f"{task.name} must not land: {view}")
        elif not is_on_main or view["state"] != "merged":
            self.errors["lost"].append(f"{task.name} has not landed: {view}")
        elif task.name.endswith("-text") and task.name not in read_lines("shared"):
            self.errors["lost"].append(f"the line of {task.name} in `shared`")
        elif task.dependency and f"./{task.dependency.name}.id" not in read_lines(
            f"{task.name}.base"
        ):
            self.errors["rules"].append(f"{task.name} started without {task.dependency.name}")

    def list_leftovers(self):
        git_directory = self.rig.folder / ".git"
        refs = self.rig.run_git("for-each-ref", "--format=%(refname)").split()
        return [
            *(ref for ref in refs if ref.startswith("refs/hive-candidates/")),
            *self.rig.run_git("--no-optional-locks", "status", "--porcelain").splitlines(),
            *git_directory.glob("**/*.lock"),
            *git_directory.glob(STATE_DIRECTORY_NAME),
            *self.list_work_directories(f"[!.]{SLOT_NAME_GLOB}"),  # not its private directory
        ]

    def list_work_directories(self, pattern):
        return list(self.rig.user_home.glob(f"{STORAGE_DIRECTORY_NAME}/worktrees/*/{pattern}"))

    def check_nothing_left(self, list_leftovers):
        try:
            wait_until(lambda: not list_leftovers(), CLEANUP_TIMEOUT_S)
        except TimeoutError:
            self.errors["stray"] += list_leftovers()
