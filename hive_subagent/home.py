"""The daemon's private state directory. The command line reads it too, so keep imports few."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from hive_subagent.core.errors import ConflictError, InvalidInputError


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def from_environment(cls) -> Self:
        configured_path = os.environ.get("HIVE_SUBAGENT_HOME")
        return cls(expand_path(configured_path)) if configured_path else cls.get_default()

    @classmethod
    def get_default(cls) -> Self:
        return cls(platformdirs.user_state_path("hive-subagent").resolve())

    @property
    def config_path(self) -> Path:
        return self.path / "config.toml"

    @property
    def daemon_json_path(self) -> Path:
        return self.path / "daemon.json"

    @property
    def journal_path(self) -> Path:
        return self.path / "journal.db"

    @property
    def lock_path(self) -> Path:
        return self.path / "daemon.lock"

    @property
    def log_path(self) -> Path:
        return self.path / "daemon.log"

    @property
    def self_test_cache_path(self) -> Path:
        return self.path / "self-test.json"

    @property
    def token(self) -> str:
        return self._read_file("token")

    @property
    def read_token(self) -> str:
        return self._read_file("read-token")

    @property
    def daemon_id(self) -> str:
        """Distinguishes this daemon's conversations from another's, even without the journal."""
        return self._read_file("id")

    def create_directory(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)

    def generate_secrets(self) -> None:
        """Generate the missing secrets. The caller must hold the daemon's lock."""
        for name, byte_count in (("token", 32), ("read-token", 32), ("id", 4)):
            if not (self.path / name).exists() or not self._read_file(name):
                write_private_file(self.path / name, os.urandom(byte_count).hex())

    @contextmanager
    def lock_conversation(self, name: str) -> Iterator[None]:
        """Prevent the daemon from using the conversation of the subagent `name`.

        Raises ConflictError if it is already locked. A file lock survives a daemon restart, and is
        released when its holder exits.
        """
        from filelock import FileLock, Timeout  # it loads asyncio, which most commands do not need

        try:
            lock = FileLock(self._get_attach_lock_path(name)).acquire(blocking=False)
        except Timeout:
            raise ConflictError(
                f"{name!r} is open in another `attach`. End that one first."
            ) from None
        with lock:
            yield

    def is_attached(self, name: str) -> bool:
        """Return whether an `attach` holds the conversation lock of the subagent `name`."""
        if not self._get_attach_lock_path(name).exists():
            return False
        try:
            with self.lock_conversation(name):
                return False
        except ConflictError:
            return True

    def _get_attach_lock_path(self, name: str) -> Path:
        return self.path / "attached" / name

    def _read_file(self, name: str) -> str:
        return (self.path / name).read_text().strip()


def get_config_home(env: Mapping[str, str] = os.environ) -> Path:
    """Return the user's XDG configuration directory, which git and others use on macOS too."""
    return Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def expand_path(path: str) -> Path:
    """Return `path` with `~` and symlinks resolved. Unlike Path's methods, raise no OSError.

    Raises InvalidInputError if the result is not UTF-8, since no response or record could store it.
    """
    resolved_path = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    try:
        resolved_path.encode()
    except UnicodeEncodeError:
        raw_path = os.fsencode(resolved_path)
        raise InvalidInputError(
            f"{path!r} resolves to {raw_path!r}, which is not UTF-8. Rename that."
        ) from None
    return Path(resolved_path)


def write_private_file(path: Path, text: str) -> None:
    """Atomically write `text` to `path`, readable only by its owner."""
    temporary_path = path.with_name(f".{path.name}.draft")
    temporary_path.touch(mode=0o600)
    temporary_path.write_text(text)
    temporary_path.replace(path)
