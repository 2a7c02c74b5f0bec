"""Hand work to headless Claude Code sessions, and trust what comes back."""

__all__ = ["Client", "HiveError"]
__version__ = "0.2.0"

# Every helper process imports this module, so it imports nothing, not even `typing`, until asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hive_subagent.client import Client, HiveError
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import hive_subagent.client

        return getattr(hive_subagent.client, name)
