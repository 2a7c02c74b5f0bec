"""Random calls, API errors and kills. It fails on any lost work, hang, leftover or leak."""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil

from hive_subagent.testing import (
    Fail,
    Rig,
    Say,
    ScriptedAPI,
    Stall,
    ToolError,
    bash,
    goal_reached,
    need_help,
    wait_until,
    write_file,
)
from scripts.soak_test.merge_queue import QueueSoak
from scripts.soak_test.repository import MERGE_VERIFY_COMMAND, SETUP_COMMAND, SoakRepository

CLIENT_COUNT = 4
SETTLE_TIMEOUT_S = 120
CLEANUP_TIMEOUT_S = 5
# Without this pacing, a loaded machine would kill each claude before its first request.
MIN_REQUESTS_PER_KILL = 3
MAX_GROWTH_MB, MAX_GROWTH_FDS = 10, 2
DETACH_COMMAND = (
    "python3 -c 'import os, time; os.fork() or (os.setsid(), time.sleep(600))' >/dev/null 2>&1"
)
FLAKY_VERIFY_COMMAND = "sleep 0.1; test $((RANDOM % 4)) != 0"
# The daemon is killed when a subagent's state or activity has each of these in turn.
KILL_PHASES = (
    "preparing its worktree",
    "running setup",
    "thinking",
    "needs_approval",
    "running verify",
    "committing",
    "merging into trunk",
    "finishing",
    "stopping",
    "backing_off",
    "taking a checkpoint",
    "removing",
)
CONNECTION_ERRORS = (httpx2.TransportError, FileNotFoundError)


class Soak:
    def __init__(self, rig, run_count, seed, counts, errors):
        self.rig, self.total_run_count, self.seed = rig, run_count, seed
        self.rng = random.Random(seed)
        self.counts, self.errors = counts, errors
        self.repository = SoakRepository(rig)
        self.in_place_directory = rig.root / "in-place"
        rig.run_git("clone", "--quiet", ".", self.in_place_directory)
        self.names_in_removal = set()
        self.kill_phases = itertools.cycle(KILL_PHASES)
        self.conversations = {}  # by name: the text of the model's request in the probe run
        self.name_numbers = itertools.count()

    def choose_model_step(self, request):
        """Return a random step, or record the conversation if `request` is of a probe run."""
        self.counts["model requests"] += 1
        text = request.text
        if "<probe " in text and "<random " not in text:
            self.conversations[text.partition("<probe ")[2].partition(">")[0]] = text
            return Say("probe")
        has_worktree = "own clone" in request.system_prompt
        weighted_steps = [
            (35, Say("ok")),
            (12, goal_reached("met")),
            (5, need_help("how?")),
            (30 * has_worktree, bash(self.repository.choose_command(self.rng))),
            (6, bash("date > changed")),
            (6, write_file(self.rig.root / f"outside-{self.rng.random()}", "x")),
            (6, bash(DETACH_COMMAND)),
            (5, bash("sleep 0.3")),
            (3, bash("sleep 0.3", run_in_background=True)),
            (10, Stall(seconds=0.3, mid_stream=self.rng.random() < 0.5)),
            (4, Fail(429, "rate_limit_error")),
            (4, Fail(529, "overloaded_error")),
            (1, Fail(403, "permission_error")),
        ]
        weights, steps = zip(*weighted_steps, strict=True)
        return self.rng.choices(steps, weights)[0]

    def try_call(self, tool, **arguments):
        """Return the reply of `tool`, or None if the call was not acknowledged."""
        try:
            return self.rig.call(tool, **arguments)
        except ToolError as error:
            if not str(error).startswith("unavailable"):
                raise
        except CONNECTION_ERRORS:
            time.sleep(0.1)
        return None

    def call_with_retry(self, tool, **arguments):
        return wait_until(lambda: self.try_call(tool, **arguments), SETTLE_TIMEOUT_S)

    def wait_until_settled(self, name):
        reply = self.call_with_retry("wait", names=[name], timeout_s=SETTLE_TIMEOUT_S)
        if not (settled := reply["settled"]):
            self.errors["stuck"].append(self.call_with_retry("status", name=name))
            return self.call_with_retry("interrupt", name=name, force=True)
        if approval := settled[0].get("approval"):
            self.counts["approvals"] += 1
            time.sleep(self.rng.choice([0, 0.1]))
            with suppress(ToolError):
                self.try_call(
                    "approve",
                    name=name,
                    request=approval["request"],
                    allow=self.rng.random() < 0.7,
                )
            return self.wait_until_settled(name)
        return settled[0]

    def run_client(self, client_index, run_count):
        rng = random.Random(f"{self.seed} {client_index} {run_count}")
        while self.counts["runs"] < run_count:
            name = f"s{next(self.name_numbers)}"
            try:
                self.exercise_subagent(name, rng)
            except ToolError as error:
                self.errors["lost"].append(f"{name}: {error}")

    def exercise_subagent(self, name, rng):
        """Start `name`, send it prompts, check that none is lost, and remove it."""
        options = {
            "goal": rng.choice(["", "g"]),
            "verify": rng.choice(["", FLAKY_VERIFY_COMMAND]),
            "max_turns": 2,
        }
        options["dir"] = self.in_place_directory
        if rng.random() < 0.6:
            options |= {"dir": self.rig.folder, "worktree": True, "setup": SETUP_COMMAND}
        acknowledged_prompts, expected_prompts = [f"<{name} 0>"], [f"<{name} 0>"]
        if not self.try_call("start", name=name, prompt=expected_prompts[0], **options):
            return
        for step in range(1, rng.randint(3, 12)):
            time.sleep(rng.choice([0, 0, 0.02, 0.2]))
            action = rng.choices(["continue", "wait", "interrupt"], [5, 4, 1])[0]
            self.counts[action] += 1
            if action == "wait":
                self.wait_until_settled(name)
            elif action == "interrupt":
                if self.call_with_retry("status", name=name).get("ended_at") is None:
                    self.try_call("interrupt", name=name, force=rng.random() < 0.3)
                    expected_prompts.clear()
                    self.wait_until_settled(name)
            elif self.try_call("continue", name=name, prompt=(text := f"<{name} {step}>")):
                acknowledged_prompts.append(text)
                expected_prompts.append(text)
        self.wait_until_settled(name)
        for _ in range(20):  # a kill may interrupt this run too
            self.call_with_retry(
                "continue", name=name, prompt=f"<probe {name}>", goal="", verify=""
            )
            if (view := self.wait_until_settled(name)).get("result") == "probe":
                break
        else:
            self.errors["stuck"].append(f"no probe run of {name} has finished")
        log = self.call_with_retry("log", name=name, cursor=0, limit=1000)
        log_texts = {entry["text"] for entry in log["entries"]}
        conversation = self.conversations.pop(name, "")
        self.errors["lost"] += [
            *(f"{text} from the log" for text in acknowledged_prompts if text not in log_texts),
            *(f"{text} from the model" for text in expected_prompts if text not in conversation),
        ]
        if "branch" in view:
            self.errors["rules"] += self.repository.find_branch_errors(view)
            if rng.random() < 0.7:
                view = self.merge_subagent(name, rng)
        runs = self.call_with_retry("status", name=name, detail="full")["runs"]
        self.counts.update(f"ended {run['state']}" for run in runs)
        self.counts.update(runs=len(runs), acknowledged=len(acknowledged_prompts))
        self.remove_subagent(view)

    def merge_subagent(self, name, rng):
        """Merge `name`. The model is random again, and is handed any conflict."""
        self.call_with_retry(
            "continue",
            name=name,
            prompt=f"<random {name}>",
            verify=MERGE_VERIFY_COMMAND,
            max_turns=4,
        )
        self.wait_until_settled(name)
        self.call_with_retry(
            "merge", names=[name], into="trunk", squash=rng.random() < 0.3, force=True
        )
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 0.5))
            self.try_call("interrupt", name=name)
        view = self.wait_until_settled(name)
        self.counts["merges"] += 1
        self.counts["conflicts resolved"] += "resolved" in view.get("merged", {})
        self.errors["rules"] += self.repository.find_merge_errors(view)
        return view

    def remove_subagent(self, view):
        """Try without force, then again after tagging the branch, and last with force."""
        name, repository = view["name"], self.repository
        markers = repository.find_markers(view) if "branch" in view else set()
        self.names_in_removal.add(name)
        if self.try_remove(name) or repository.tag_branch(view) or self.try_remove(name):
            self.counts["removed without force"] += 1
            self.errors["rules"] += repository.find_removal_errors(view, markers)
        else:
            self.counts["removed with force"] += self.try_remove(name, force=True)
        self.names_in_removal.remove(name)

    def try_remove(self, name, force=False):
        try:
            return bool(self.call_with_retry("remove", name=name, force=force))
        except ToolError as error:
            return str(error).startswith("not_found")  # a restart has finished it

    def wait_for_phase(self, phase_name):
        def is_in_phase():
            if phase_name == "removing":
                return self.names_in_removal
            views = self.rig.call("status")["subagents"]
            return any(phase_name in f"{view['state']} {view.get('activity')}" for view in views)

        with suppress(TimeoutError):
            wait_until(
                is_in_phase, 30 if phase_name.startswith("merging") else 10
            )  # merges are rarer
            self.counts[f"daemon kills at: {phase_name}"] += 1

    def inject_kills(self, stop_event, kill_daemon):
        rng = random.Random(f"{self.seed} kills {kill_daemon}")
        for iteration in itertools.count(1):
            required_count = self.counts["model requests"] + MIN_REQUESTS_PER_KILL
            stop_event.wait(rng.uniform(0.3, 1.5))
            while self.counts["model requests"] < required_count and not stop_event.is_set():
                stop_event.wait(0.1)
            if stop_event.is_set():
                return
            if kill_daemon and iteration % 4 == 2:
                self.wait_for_phase(next(self.kill_phases))
                self.rig.stop_daemon(rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
                self.counts["daemon kills"] += 1
                self.check_no_stray_processes()
                self.rig.serve(on_restart=rng.choice(["stop", "resume"]))
                continue
            with suppress(psutil.Error, IndexError):
                children = psutil.Process(self.rig.process.pid).children()
                rng.choice([child for child in children if "--print" in child.cmdline()]).kill()
                self.counts["claude kills"] += 1

    def check_no_stray_processes(self):
        with suppress(TimeoutError):
            wait_until(lambda: not self.rig.list_subagent_processes(), CLEANUP_TIMEOUT_S)
        self.errors["stray"] += self.rig.list_subagent_processes()

    def run_stage(self, run_fraction, kill_daemon):
        """Run up to `run_fraction` of all runs. Return the idle daemon's fd count and MB."""
        stop_event = threading.Event()
        with ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
            injector = pool.submit(self.inject_kills, stop_event, kill_daemon)
            try:
                list(
                    pool.map(
                        self.run_client,
                        range(CLIENT_COUNT),
                        [run_fraction * self.total_run_count] * CLIENT_COUNT,
                    )
                )
            finally:
                stop_event.set()
            injector.result()
        # These starts were accepted, but not acknowledged.
        for view in self.call_with_retry("status", limit=1000)["subagents"]:
            self.remove_subagent(self.wait_until_settled(view["name"]))
        self.errors["rules"] += self.repository.find_checkout_errors()
        self.errors["rules"] += self.repository.find_trunk_errors()
        self.errors["stray"] += self.repository.list_leftovers()
        self.check_no_stray_processes()
        return self.count_descriptors(), psutil.Process(
            self.rig.process.pid
        ).memory_info().rss / 1e6

    def count_descriptors(self):
        """Count the daemon's descriptors, without the connections of this script's client."""
        daemon = psutil.Process(self.rig.process.pid)
        client_addresses = {connection.laddr for connection in psutil.Process().net_connections()}
        connection_count = sum(
            connection.raddr in client_addresses for connection in daemon.net_connections()
        )
        return daemon.num_fds() - connection_count

    def count_stable_descriptors(self, limit):
        """Wait for at most `limit`: a child's pipes close just after it exits, a leak stays."""
        with suppress(TimeoutError):
            return wait_until(
                lambda: (count := self.count_descriptors()) <= limit and count, CLEANUP_TIMEOUT_S
            )
        return self.count_descriptors()


@contextmanager
def open_rig(sandbox, errors):
    """Yield a rig whose daemon is not started. Afterwards, add its logged errors to `errors`."""
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedAPI(record=False) as api,
        Rig(Path(root), api) as rig,
    ):
        rig.configure_daemon(sandbox=sandbox)
        yield rig
        log_lines = rig.home.log_path.read_text().splitlines()
    errors["daemon errors"] += [line for line in log_lines if '"level": "error"' in line]


def run_random_calls(soak):
    rig = soak.rig
    rig.api.default_step = soak.choose_model_step
    rig.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    rig.serve(max_running=3, linger_s=1, retry_s=0.05)
    soak.run_stage(0.5, kill_daemon=True)
    # The second half uses one daemon, since a restart would hide a leak.
    initial_fd_count, initial_mb = soak.run_stage(0.65, kill_daemon=False)
    _, final_mb = soak.run_stage(1, kill_daemon=False)
    final_fd_count = soak.count_stable_descriptors(initial_fd_count + MAX_GROWTH_FDS)
    print(f"descriptors: {initial_fd_count} -> {final_fd_count}")
    print(f"memory: {initial_mb:.1f} -> {final_mb:.1f} MB")
    if final_fd_count - initial_fd_count > MAX_GROWTH_FDS:
        soak.errors["leaks"].append(f"over {MAX_GROWTH_FDS} descriptors")
    if final_mb - initial_mb > MAX_GROWTH_MB:
        soak.errors["leaks"].append(f"over {MAX_GROWTH_MB} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="runs with random calls")
    parser.add_argument(
        "--queue-kills", type=int, default=10, help="kills at each step of the merge queue"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sandbox", default="required", help="the daemon's setting")
    arguments = parser.parse_args()
    started_at = time.monotonic()
    counts = Counter()
    errors = {kind: [] for kind in ("lost", "stuck", "stray", "rules", "leaks", "daemon errors")}
    if arguments.runs:
        with open_rig(arguments.sandbox, errors) as rig:
            run_random_calls(Soak(rig, arguments.runs, arguments.seed, counts, errors))
    if arguments.queue_kills:
        with open_rig(arguments.sandbox, errors) as rig:
            QueueSoak(rig, arguments.seed, counts, errors).run_backlogs(arguments.queue_kills)
    print(f"seed {arguments.seed}, {time.monotonic() - started_at:.0f} s")
    for label, count in sorted(counts.items()):
        print(f"{label}: {count}")
    for kind, details in errors.items():
        print(f"{kind}: {len(details)}", *details[:10], sep="\n  ")
    sys.exit(any(errors.values()))


if __name__ == "__main__":
    main()
