"""Runs the real delivery and transitions on real git. Shell scripts replace the model."""

import time
from dataclasses import replace

from hive_subagent.core import events, merge_transitions
from hive_subagent.core.records import Limits
from hive_subagent.core.run import (
    FollowingPullRequest,
    MergeSpec,
    MergeTarget,
    Run,
    RunSpec,
    VerificationResult,
)
from hive_subagent.core.transitions import apply_event
from hive_subagent.core.updates import update_run
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.pull_requests import PullRequestDelivery
from hive_subagent.testing import wait_until
from tests.unit.project import run_shell


class DeliveryRig:
    """It is also the store and the host of `delivery`, for its one subagent."""

    def __init__(self, project, portal, settings):
        self.project, self.portal, self.settings = project, portal, settings
        self.target = MergeTarget("main", str(project.directory), f"{project.directory}/.git")
        self.delivery = PullRequestDelivery(
            self, self, CheckLimiter(), project.processes, lambda: self.settings
        )
        self.events, self.future, self.worker = [], None, None

    @property
    def agent(self):
        return self.worker.agent

    def get_subagent(self, name):
        return self.agent

    def record_event(self, name, event):
        self.events.append(event)
        self.worker.agent = apply_event(self.agent, event, time.time(), Limits())

    async def resolve_ref(self, agent, ref):
        return self.project.run_shell(f"git rev-parse --verify {ref}^{{commit}}")

    async def verify_commit(self, agent, commit, base):
        script = f"git checkout -q {commit} && {agent.run.spec.verify}; echo $?; git checkout -q -"
        exit_code = int(run_shell(script, self.worker.directory, check=False))
        return events.CommandEnded("verify", exit_code, "")

    def fetch_upstream(self):
        return self.portal.call(self.delivery.fetch_upstream, self.target)

    def start_subagent(self, script="echo work > c", *, name="a", base=None, **options):
        """Do the work `script`, from the upstream unless `base` is set."""
        self.worker = self.project.start_subagent(name, base or self.fetch_upstream(), **options)
        self.start_run()
        return self.commit_work(script)

    def start_run(self, max_turns=5, report="Add the file c.", **options):
        merge_spec = MergeSpec(self.target, (0, 0), pull_request=True, report=report, **options)
        spec = RunSpec(verify="test ! -e broken", max_turns=max_turns)
        run = Run(self.agent.run.number + 1, 0, spec=spec, merge=merge_spec)
        run = replace(run, verification=VerificationResult(True))
        self.worker.agent = replace(self.agent, run=run)
        return self

    def commit_work(self, script=":"):
        """Take a turn as the worker would: merge `onto`, run `script`, and commit."""
        if onto := self.agent.run.onto:
            self.worker.update_onto(onto.commit)
        result = self.worker.deliver_work(script)
        assert not result.commit_error
        agent = replace(self.agent, commit=result.commit, changes=result.changes)
        self.worker.agent = update_run(agent, onto=None, inbox=())
        return self

    def deliver(self):
        self.worker.agent = merge_transitions.enter_delivery(self.agent)
        self.future = self.portal.start_task_soon(self.delivery.deliver_branch, self.agent)
        return self

    def cancel_delivery(self):
        if self.future and not self.future.cancel():
            self.future.result()

    def wait_for_activity(self, text):
        def has_activity():
            if self.future.done():
                raise AssertionError(self.future.result() or self.agent.run.phase)
            return text in self.agent.run.activity

        try:
            wait_until(has_activity, 60)
        except TimeoutError:
            raise AssertionError(self.agent.run.activity) from None
        return self

    def wait_for_prompt(self):
        self._wait_for_return()
        assert self.agent.run.inbox, self.agent.run.phase
        return self.agent.run.inbox[-1].text

    def wait_for_outcome(self):
        self._wait_for_return()
        return self.agent.run.phase.outcome

    def _wait_for_return(self):
        try:
            self.future.result(60)
        except TimeoutError:
            raise AssertionError(self.agent.run.activity) from None
        assert not isinstance(self.agent.run.phase, FollowingPullRequest)
