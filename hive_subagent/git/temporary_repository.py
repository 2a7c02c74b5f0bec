"""A temporary bare repository that reads the objects of other repositories."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.git.command import Git

MAX_DIFF_FILE_BYTES = 32 << 20


@contextmanager
def open_temporary_repository(
    object_stores: Sequence[Path], algorithm: str = "sha1", shallow: str = ""
) -> Iterator[Git]:
    """Yield Git for an empty repository whose alternates are `object_stores`.

    `algorithm` is the object format, and `shallow` the content of the `shallow` file.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "refs").mkdir()
        config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {algorithm}\n"
        for relative_path, text in {
            "HEAD": "ref: refs/heads/unused\n",
            "config": config,
            "shallow": shallow,
            "objects/info/alternates": "".join(f"{store}\n" for store in object_stores),
            "info/attributes": "* !diff\n",  # so that a subagent cannot mark text as binary
        }.items():
            text_files.write_atomically(directory / relative_path, text)
        yield Git(directory, config={"core.bigFileThreshold": str(MAX_DIFF_FILE_BYTES)}).with_env(
            GIT_DIR=directory, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull
        )
