"""Pauses all queued runs of an account while one of its runs waits for a usage limit to reset."""

from hive_subagent.core.events import BackoffElapsed
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import BackingOff
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.store import Store

# A subagent's `env` selects another account through variables with these prefixes.
_ACCOUNT_VARIABLE_PREFIXES = ("ANTHROPIC_", "CLAUDE_CODE_OAUTH_", "CLAUDE_CODE_USE_")


class UsageLimitTracker:
    """A pause follows from the records, so it survives a restart and ends with an interrupt."""

    def __init__(self, store: Store) -> None:
        self.change_notifier = ChangeNotifier()
        self._store = store
        self._resets_by_name: dict[str, tuple[object, float]] = {}  # the account, and its reset
        store.add_observer(self._on_change)

    def get_reset_time(self, agent: Subagent) -> float | None:
        """Return until when the account of `agent` is paused, or None if it is not."""
        return max(self._list_resets(agent).values(), default=None)

    def end_pause(self, agent: Subagent) -> None:
        """If `agent` waits for a reset, make all runs of its account try again now."""
        if agent.name in self._resets_by_name:
            for name in self._list_resets(agent):
                self._store.record_event(name, BackoffElapsed())

    def _list_resets(self, agent: Subagent) -> dict[str, float]:
        return {
            name: reset_at
            for name, (account, reset_at) in self._resets_by_name.items()
            if account == _get_account(agent)
        }

    def _on_change(self, agent: Subagent) -> None:
        phase = agent.run.phase
        if isinstance(phase, BackingOff) and phase.is_usage_limit:
            self._resets_by_name[agent.name] = _get_account(agent), phase.retry_at
        elif self._resets_by_name.pop(agent.name, None):
            self.change_notifier.notify_all()


def _get_account(agent: Subagent) -> dict[str, str]:
    variables = agent.options.env.items()
    return {name: value for name, value in variables if name.startswith(_ACCOUNT_VARIABLE_PREFIXES)}
