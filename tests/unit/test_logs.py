"""The rotation of the daemon's log file."""

import logging
from contextlib import closing

from hive_subagent.logs import _LogFileHandler


def test_log_rotates_once_it_has_reached_max_bytes(tmp_path):
    path = tmp_path / "daemon.log"
    with closing(_LogFileHandler(path, maxBytes=10, backupCount=1)) as handler:
        for message in ("first", "second", "third"):
            handler.handle(logging.makeLogRecord({"msg": message}))
    assert path.with_suffix(".log.1").read_text() == "first\nsecond\n"
    assert path.read_text() == "third\n"
