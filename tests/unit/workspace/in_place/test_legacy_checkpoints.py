"""Checkpoints that commit 34b4a62 stored still open and restore.

That commit wrote the fixture. `b` had an uncommitted edit. Run 1 committed a change to `a`, created
`new` and deleted the ignored `.env`. The user then wrote `mine.txt`, and a restore deleted it.
"""

import hashlib
import json
import os
import shutil
import tarfile

import pytest

from hive_subagent.core.errors import ForceRequiredError
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.transitions import create_subagent
from hive_subagent.core.updates import update_run
from tests.support import FIXTURES
from tests.unit.project import InPlaceSubagent
from tests.unit.workspace.in_place.helpers import list_states, remove_workspace

FIXTURE = FIXTURES / "checkpoints-1.tar.xz"
ORIGINAL_ROOT = "/tmp/checkpoint-fixture"


def hash_path(path):
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


@pytest.fixture
def agent(project):
    """The fixture's subagent, with each stored absolute path relocated to `project`."""
    shutil.rmtree(project.directory)
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(project.root)
    (stores,) = project.root.glob("checkpoints/*")
    (store,) = stores.rename(stores.with_name(hash_path(project.directory))).iterdir()
    (history,) = store.glob("history/*")
    history = history.rename(history.with_name(hash_path(project.directory / ".git")))
    (store / "objects/info/alternates").write_text(f"{history}\n")
    (owner,) = store.glob("owners/*")
    for path in owner.glob("*.json"):
        modified_at = path.stat().st_mtime
        path.write_text(path.read_text().replace(ORIGINAL_ROOT, str(project.root)))
        os.utime(path, (modified_at, modified_at))
    location = WorkLocation(str(project.directory), str(project.directory), "on")
    record = create_subagent("a", owner.name, location, SubagentOptions(), 0)
    return InPlaceSubagent(project, update_run(record, number=1, has_run_tools=True), 100)


def test_legacy_run_and_state_are_restored(project, agent):
    assert [file["path"] for file in agent.get_diff()["files"]] == ["a", "new"]
    assert [state["state"] for state in list_states(agent)] == [1]
    agent.begin_run().end_run(":")
    restored = agent.restore_checkpoint()
    assert (restored.written, restored.deleted) == ((".env", "a"), ("new",))
    assert restored.refs == ("refs/heads/main",)
    assert project.run_shell("cat .env a b; ls node_modules") == "secret\none\nedited\nx"
    agent.restore_checkpoint(state=1)
    assert project.run_shell("cat mine.txt a; git log -1 --format=%s") == "mine\ntheirs\nTheirs"


def test_legacy_run_does_not_rewind_later_commits(project, agent):
    project.run_shell("GIT_COMMITTER_DATE='@4000000000 +0000' git commit -qm Mine b")
    with pytest.raises(ForceRequiredError, match=r"main: \w+ Mine\. "):
        agent.restore_checkpoint()


def test_legacy_state_with_user_file_needs_force_to_remove(agent):
    with pytest.raises(ForceRequiredError, match=r"state 1 has the only copy .* of mine\.txt\. "):
        remove_workspace(agent)


def test_new_checkpoint_has_the_stored_keys_of_a_legacy_one(project, agent):
    agent.begin_run()
    legacy, new = (
        json.loads(next(project.root.glob(f"checkpoints/**/run-{number}.json")).read_text())
        for number in (1, 2)
    )
    assert legacy.keys() <= new.keys()
    assert legacy["repositories"][0].keys() == new["repositories"][0].keys()
