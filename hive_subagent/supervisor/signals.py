"""Handles a subagent's `goal_reached` and `need_help` calls. The token identifies the caller."""

from dataclasses import dataclass

from hive_subagent.api import requests
from hive_subagent.core import events, prompts
from hive_subagent.core.errors import NotFoundError
from hive_subagent.core.outcomes import GoalReached
from hive_subagent.core.run import Conversing
from hive_subagent.supervisor.store import Store


@dataclass(frozen=True)
class SignalToolHandler:
    store: Store
    names_by_token: dict[str, str]

    def is_valid_token(self, token: str) -> bool:
        return token in self.names_by_token

    def handle_signal(self, token: str, request: requests.GoalReached | requests.NeedHelp) -> str:
        """Record `request` for the run that holds `token`, and return the tool result.

        Raises NotFoundError if that run has no turn in progress.
        """
        name = self.names_by_token.get(token)
        # A warm process already has the token of its next run.
        if not name or not isinstance(self.store.get_subagent(name).run.phase, Conversing):
            raise NotFoundError("this run has ended. End your turn.")
        if isinstance(request, requests.NeedHelp):
            self.store.record_event(name, events.SignalReceived(question=request.question))
            return prompts.QUESTION_ACKNOWLEDGEMENT
        success = GoalReached(request.summary, request.output)
        self.store.record_event(name, events.SignalReceived(success))
        return prompts.SIGNAL_ACKNOWLEDGEMENT

    def get_output_schema(self, token: str) -> dict[str, object] | None:
        name = self.names_by_token.get(token)
        return self.store.get_subagent(name).options.output_schema if name else None
