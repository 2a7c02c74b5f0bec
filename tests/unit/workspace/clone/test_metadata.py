import json
import shutil
from dataclasses import astuple

import pytest

from hive_subagent.core.errors import UnavailableError
from hive_subagent.workspace.clone.metadata import METADATA_FILE, load_metadata, store_metadata
from tests.support import FIXTURES


def test_version_1_keeps_every_value(tmp_path):
    """The fixture has each key of version 1, in the order of the fields, with a distinct value."""
    path = shutil.copy(FIXTURES / "memory-1.json", tmp_path / METADATA_FILE)
    obsolete_keys = ("lent_versions", "set_up_at", "passed")
    stored = json.loads(path.read_text())
    expected = tuple(value for key, value in stored.items() if key not in obsolete_keys)
    metadata = load_metadata(tmp_path, "owner")
    assert astuple(metadata)[: len(expected)] == expected
    store_metadata(tmp_path, metadata)
    assert json.loads(path.read_text())["version"] == 2
    assert load_metadata(tmp_path, "owner") == metadata


def test_newer_version_is_refused(tmp_path):
    (tmp_path / METADATA_FILE).write_text('{"version": 99}')
    with pytest.raises(UnavailableError, match="has version 99"):
        load_metadata(tmp_path, "owner")
