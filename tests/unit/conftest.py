import os

import pytest

from tests.support import require_program
from tests.unit.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository with one commit, and a clean environment for the code under test."""
    require_program("git")
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Project(tmp_path.resolve())
