import os

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory, with no XDG variable that points elsewhere."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_")):
            monkeypatch.delenv(name)
    (directory := tmp_path.resolve() / "home").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    return directory
