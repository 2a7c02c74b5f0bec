"""Every stored format remains readable, and an unreadable journal is never overwritten."""

import json
import resource
import sqlite3
import sys
from contextlib import closing

import pytest

from hive_subagent.api.log import LogLine
from hive_subagent.api.views import build_view
from hive_subagent.core.errors import UnavailableError
from hive_subagent.journal import MIGRATIONS, Journal
from hive_subagent.testing import Say, Stall, wait_until
from tests.support import FIXTURES


def restore_dump(path, version=1):
    with closing(sqlite3.connect(path)) as db:
        db.executescript((FIXTURES / f"journal-{version}.sql").read_text())
    return path


@pytest.fixture
def journal_path(tmp_path):
    return restore_dump(tmp_path / "journal.db")


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_each_format_opens_without_data_loss(tmp_path, version):
    expected = json.loads((FIXTURES / f"journal-{version}.json").read_text())
    with closing(Journal(restore_dump(tmp_path / "journal.db", version))) as journal:
        for name, snapshot in expected.items():
            agent = journal.load_subagent(name)
            snapshot["view"].pop("summary", None)  # prose, which is not stored
            assert build_view(agent, "full").items() >= snapshot["view"].items()
            log = journal.read_log(agent.session_id, 0, forward=True)
            assert [[entry["kind"], entry["text"]] for entry in log] == snapshot["log"]
        prompts = [agent.run.inbox[0].text for agent in journal.list_live_subagents()]
        assert prompts == ["<approving>", "<running>", "<queued>"]
        assert journal.load_subagent("merged").options.env == {"COLOUR": "ochre"}


def test_flag_on_a_changed_check_is_migrated(tmp_path):
    with closing(sqlite3.connect(path := restore_dump(tmp_path / "journal.db", 3))) as db, db:
        db.execute(
            "UPDATE subagents SET record = json_set(record, '$.run.check.checks_changed',"
            " json_array('check.sh')) WHERE name = 'merged'"
        )
    with closing(Journal(path)) as journal:
        assert journal.load_subagent("merged").run.checks_changed == ("check.sh",)


def test_migration_runs_once_and_rolls_back_on_error(journal_path):
    migration = "INSERT INTO meta VALUES ('migrated', 1)"
    with pytest.raises(UnavailableError):
        Journal(journal_path, (*MIGRATIONS, f"{migration}; DROP TABLE no_such_table"))
    for _ in range(2):
        with closing(Journal(journal_path, (*MIGRATIONS, migration))) as journal:
            assert journal.get_meta("migrated") == 1
            assert journal.load_subagent("asks").run.outcome.question == "Which port?"


@pytest.mark.parametrize("version", [1, 2])
def test_corrupt_record_does_not_prevent_startup(rig, version):
    corrupt_records = {
        "merged": """replace(record, '{"type":"object"}', '{"maximum":null,"$ref":"#/no"}')""",
        "running": "substr(record, 1, 99)",
        "asks": "'[]'",
    }
    with closing(sqlite3.connect(restore_dump(rig.home.journal_path, version))) as db, db:
        for name, expression in corrupt_records.items():
            db.execute(f"UPDATE subagents SET record = {expression} WHERE name = ?", (name,))
        db.execute("DELETE FROM inbox")
    daemon = rig.serve(sandbox="off")
    views = {view["name"]: view for view in daemon.call("status", detail="full")["subagents"]}
    assert views["merged"]["options"]["output_schema"] == {"maximum": None, "$ref": "#/no"}
    assert [views[name]["cause"] for name in ("running", "asks")] == ["internal", "internal"]
    assert daemon.call("remove", name="running")["removed"]


def set_newer_version(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def clear_application_id(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA application_id = 0")


def overwrite_pages(path):
    with path.open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 8192)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (set_newer_version, "Upgrade hive-subagent"),
        (clear_application_id, "another program's"),
        (overwrite_pages, "is damaged"),
        (
            lambda journal_path: journal_path.write_bytes(journal_path.read_bytes()[:6000]),
            "is damaged",
        ),
        (lambda journal_path: journal_path.write_text("notes " * 99), "move it and its -wal"),
    ],
)
def test_unusable_journal_is_not_modified(journal_path, corrupt, expected_message):
    corrupt(journal_path)
    before = journal_path.read_bytes()
    with pytest.raises(UnavailableError, match=expected_message):
        Journal(journal_path)
    assert journal_path.read_bytes() == before


def test_daemon_rejects_a_corrupt_journal(rig):
    overwrite_pages(restore_dump(rig.home.journal_path))
    with pytest.raises(RuntimeError, match="damaged"):
        rig.serve()


def test_trim_log_deletes_oldest_entries_first(journal_path):
    with closing(Journal(journal_path)) as journal:
        agent = journal.load_subagent("asks")
        journal.save_subagent(
            agent, [LogLine("text", str(index).ljust(16_000)) for index in range(300)]
        )
        assert not journal.trim_log(0, 100 << 20)
        while journal.trim_log(0, 2 << 20):
            pass
        entries = journal.read_log(agent.session_id, 0, forward=True)
        kept_indexes = [int(entry["text"]) for entry in entries]
        assert 50 < len(kept_indexes) < 132
        assert kept_indexes == list(range(300 - len(kept_indexes), 300))


def test_history_is_bounded_but_keeps_worktrees_and_open_questions(rig):
    with closing(Journal(restore_dump(rig.home.journal_path))) as journal:
        assert journal.list_expired_subagents(0, max_count=1) == []
        assert (
            journal.list_expired_subagents(0, max_count=0)
            == journal.list_expired_subagents(float("inf"), max_count=9)
            == ["failed"]
        )
    daemon = rig.serve(keep_days=1e-9)
    wait_until(
        lambda: "failed" not in [view["name"] for view in daemon.call("status")["subagents"]]
    )
    states = [daemon.get_status(name)["state"] for name in ("merged", "asks")]
    assert states == ["goal_reached", "need_help"]


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process with prlimit")
def test_full_disk_rejects_calls_and_loses_no_outcome(daemon):
    def limit_file_size(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    daemon.start_subagent("a", stall := Stall(Say("Finished with a full disk.")))
    assert stall.reached.wait(30)
    limit_file_size(1)
    error = daemon.expect_tool_error("continue", name="a", prompt="refused")
    assert error.startswith("unavailable: the journal cannot be written")
    error = daemon.expect_tool_error("start", name="b", prompt="p", dir=daemon.folder)
    assert error.startswith("unavailable")
    stall.release()
    view = daemon.wait_until_settled("a")
    assert view["result"] == "Finished with a full disk."
    limit_file_size(resource.RLIM_INFINITY)
    wait_until(lambda: daemon.read_log("a")[-1].get("state") == "done")
    daemon.kill_daemon()
    assert daemon.serve().wait_until_settled("a") == view
    assert daemon.call("status")["total"] == 1
    assert "refused" not in str(daemon.read_log("a"))
