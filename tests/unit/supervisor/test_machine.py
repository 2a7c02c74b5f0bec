"""A Hypothesis state machine that interleaves calls and faults, over a fake host.

FUZZ_EXAMPLES=5000 runs that many random examples instead of the fixed default ones.
"""

import itertools
import os
from collections import Counter
from contextlib import ExitStack, suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from hive_subagent.api import requests
from hive_subagent.core import events
from hive_subagent.core.errors import HiveError, NotFoundError
from hive_subagent.core.outcomes import CommitFailure, GoalReached, Interrupted, NeedHelp
from hive_subagent.core.run import Approval, Conversing, ToolCall
from tests.unit.supervisor.fake_repository import passes_default_check
from tests.unit.supervisor.harness import SupervisorHarness

FUZZ_EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
NAMES, SLOT_COUNT = ["a", "b", "c"], 2
names, indexes = st.sampled_from(NAMES), st.integers(0, 9)
start_options = st.sampled_from(
    [{}, {"auto_merge": True}, {"auto_merge": True, "batch_size": 2}, {"after": ["a"]}]
)
commit_errors = st.sampled_from(
    [None, *(CommitFailure(kind, "x") for kind in ("hook", "worktree", "repository"))]
)


class SupervisorMachine(SupervisorHarness, RuleBasedStateMachine):
    def __init__(self):
        RuleBasedStateMachine.__init__(self)
        self.counter = itertools.count()
        self.call_tasks = []
        self.expected_prompts = {}  # by subagent name
        self.outcome_counts = Counter()  # by run
        self.internal_errors = []
        self.expired_tokens = set()  # issued to runs that have ended
        self.runs_by_token = {}  # the runs for which each token's signals were recorded
        self.listeners = ExitStack()
        super().__init__(max_running=SLOT_COUNT, retry_s=1e-9, max_retries=1)

    def on_store_opened(self):
        self.listeners.enter_context(self.store.register_listener(NAMES, self.on_change))

    def submit_call(self, operation, request):
        async def await_response():
            with suppress(HiveError):
                await operation(request)

        self.call_tasks.append(self.loop.create_task(await_response()))
        self.run_until_idle()

    def on_change(self, agent, event):
        run = (agent.session_id, agent.run.number)
        if isinstance(event, events.PromptSubmitted):
            self.expected_prompts.setdefault(agent.name, []).append(event.text)
        elif isinstance(event, events.SignalReceived):
            token = event.reported_success.summary if event.reported_success else event.question
            self.runs_by_token.setdefault(token, set()).add(run)
        elif isinstance(event, events.ErrorOccurred) and event.cause in ("host", "internal"):
            self.internal_errors.append(event.detail)
        elif isinstance(event, events.RunFinished) and not agent.run.is_live:
            self.outcome_counts[run] += 1
            self.expired_tokens |= {token for token, name in self.host.tokens if name == agent.name}
            if agent.run.outcome == Interrupted():
                self.expected_prompts[agent.name] = []

    def select_process(self, index):
        processes = self.host.live_processes
        return processes[index % len(processes)] if processes else None

    @rule(
        name=names,
        goal=st.sampled_from(["", "g"]),
        verify=st.sampled_from(["", "v"]),
        options=start_options,
    )
    def send_prompt(self, name, goal, verify, options):
        arguments = {
            "name": name,
            "prompt": f"<{next(self.counter)}>",
            "goal": goal,
            "verify": verify if name == "c" else "v",
            "max_turns": 2,
        }
        if self.store.find_subagent(name):
            self.submit_call(
                self.supervisor.submissions.continue_subagent, requests.Continue(**arguments)
            )
        else:
            self.expected_prompts[name] = []
            self.submit_call(
                self.supervisor.submissions.start_subagent,
                requests.Start(dir="/d", worktree=name != "c", **arguments, **options),
            )

    @rule(
        order=st.permutations(NAMES[:2]),
        count=st.sampled_from([1, 2]),
        batch_size=st.sampled_from([1, 2]),
    )
    def merge_subagents(self, order, count, batch_size):
        request = requests.Merge(names=order[:count], force=True, batch_size=batch_size)
        self.submit_call(self.supervisor.submissions.merge_subagents, request)

    @rule(name=names, change=st.sampled_from(["good", "bad", "CHANGELOG:"]))
    def change_work(self, name, change):
        self.host.work[name] = {f"{change}{next(self.counter)}"}

    @rule(name=names)
    def continue_onto_main(self, name):
        request = requests.Continue(
            name=name, prompt=f"<{next(self.counter)}>", onto="refs/heads/main"
        )
        self.submit_call(self.supervisor.submissions.continue_subagent, request)

    @rule(name=names)
    def interrupt_subagent(self, name):
        self.submit_call(self.supervisor.interrupt_subagents, requests.Interrupt(name=name))

    @rule(name=names)
    def remove_subagent(self, name):
        self.submit_call(self.supervisor.remove_subagent, requests.Remove(name=name))

    @rule(name=names, allow=st.booleans())
    def decide_approval(self, name, allow):
        if (agent := self.store.find_subagent(name)) and agent.run.pending_approvals:
            request_id = agent.run.pending_approvals[-1].request_id
            self.submit_call(
                self.supervisor.decide_approval,
                requests.Approve(name=name, request=request_id, allow=allow),
            )

    @rule(index=indexes, state=st.sampled_from(["idle", "idle", "waiting", "not_reusable"]))
    def finish_turn(self, index, state):
        if process := self.select_process(index):
            self.run_in_loop(process.finish_turn, state)

    @rule(index=indexes, kind=st.sampled_from(["crash", "api", "auth", "ask"]))
    def emit_process_event(self, index, kind):
        request_id = str(next(self.counter))
        events_by_kind = {
            "crash": events.ProcessExited("killed"),
            "api": events.ErrorOccurred("api", "down", is_transient=True),
            "auth": events.ErrorOccurred("auth", "no"),
            "ask": events.ApprovalRequested(
                Approval(request_id, ToolCall(request_id, "Bash", {}), request_id)
            ),
        }
        if process := self.select_process(index):
            self.run_in_loop(process.on_report, events_by_kind[kind])

    @rule(index=indexes)
    def emit_events_from_exited_process(self, index):
        if self.host.exited_processes:
            process = self.host.exited_processes[index % len(self.host.exited_processes)]
            revision = self.store.revision
            for event in (
                events.SignalReceived(question="late"),
                events.ErrorOccurred("auth", "late"),
                events.ProcessExited(""),
            ):
                self.run_in_loop(process.on_report, event)
            assert self.store.revision == revision

    @rule(index=indexes, is_question=st.booleans())
    def send_signal(self, index, is_question):
        """Signal with any token that was ever issued; a small `index` selects a recent one."""
        if not self.host.tokens:
            return
        token, _ = self.host.tokens[-1 - index % len(self.host.tokens)]
        request = (
            requests.NeedHelp(question=token)
            if is_question
            else requests.GoalReached(summary=token)
        )
        was_expired = token in self.expired_tokens
        with suppress(NotFoundError):
            self.run_in_loop(self.supervisor.signals.handle_signal, token, request)
            assert not was_expired

    @rule(blocks_steps=st.booleans(), exit_code=st.sampled_from([0, 1]), commit_error=commit_errors)
    def configure_host(self, blocks_steps, exit_code, commit_error):
        self.host.blocks_steps = blocks_steps
        self.host.verify_exit_code = exit_code
        self.host.commit_error = commit_error

    @rule()
    def resume_step(self):
        if self.host.resume_events:
            self.resume_next_step()

    @rule()
    def restart_daemon(self):
        self.stop_daemon()
        assert not self.host.live_processes
        self.start_daemon()

    @invariant()
    def check_one_outcome_per_run_and_one_process_per_subagent(self):
        assert not self.daemon_task.done(), self.daemon_task.result()
        assert not self.internal_errors
        assert set(self.outcome_counts.values()) <= {1}
        process_names = [process.name for process in self.host.live_processes]
        assert len(process_names) == len(set(process_names))
        assert len(process_names) <= self.supervisor.slots.acquired_count <= SLOT_COUNT

    @invariant()
    def check_every_commit_on_main_has_passed(self):
        host = self.host
        checked_changes = [changes for _, changes in host.check_runs]
        for name in NAMES:
            agent = self.store.find_subagent(name)
            if agent and agent.run.state == "merged":
                assert host.commits[agent.last_merge.tip] <= host.main_changes
        for changes in map(host.commits.get, host.main_history[1:]):
            assert passes_default_check(changes)
            assert changes in checked_changes

    @invariant()
    def check_signals_belong_to_their_run(self):
        for agent in filter(None, map(self.store.find_subagent, NAMES)):
            run = agent.run
            match run.outcome or run.phase:
                case Conversing(reported_success=success, question=question):
                    tokens = [*question.split(), *([success.summary] if success else [])]
                case GoalReached(text) | NeedHelp(text):
                    tokens = text.split()
                case _:
                    tokens = []
            for token in tokens:
                assert self.runs_by_token[token] == {(agent.session_id, run.number)}

    @invariant()
    def check_prompts_are_delivered_exactly_once(self):
        delivered_text = "".join(self.host.received_prompts)
        for name, texts in self.expected_prompts.items():
            if agent := self.store.find_subagent(name):
                inbox_text = "".join(message.text for message in agent.run.inbox)
                assert all(
                    delivered_text.count(text) == 1
                    or (text in inbox_text and text not in delivered_text)
                    for text in texts
                )

    def teardown(self):
        """Check that, with no further calls, every run ends and every slot is released."""
        try:
            self.host.blocks_steps = False
            self.resume_all_steps()
            for _ in range(30):
                for index in range(len(self.host.live_processes)):
                    self.finish_turn(index, "not_reusable")
            assert all(agent.run.is_stalled for agent in self.store.live_subagents.values())
            assert (self.supervisor.slots.acquired_count, self.host.live_processes) == (0, [])
            self.stop_daemon()
            for task in self.call_tasks:
                task.result()
        finally:
            self.close()


def test_merge_after_a_failed_run_does_not_repeat_its_prompt():
    machine = SupervisorMachine()
    try:
        machine.send_prompt("a", goal="", verify="v", options={})
        machine.emit_process_event(0, "auth")
        machine.host.branch_tips["a"] = machine.host.create_commit({"bad"})
        machine.merge_subagents(["a"], count=1, batch_size=1)
        assert len(machine.host.received_prompts) == 2
        machine.check_prompts_are_delivered_exactly_once()
    finally:
        machine.teardown()


TestSupervisorMachine = SupervisorMachine.TestCase
TestSupervisorMachine.settings = settings(
    derandomize=not FUZZ_EXAMPLES,
    max_examples=FUZZ_EXAMPLES or 40,
    stateful_step_count=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
