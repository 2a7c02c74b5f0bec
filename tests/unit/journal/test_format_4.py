"""A key that the migration misses would load as its default, with no error."""

import json
import sqlite3
from contextlib import closing

from pydantic import TypeAdapter

from hive_subagent.core.records import Subagent
from hive_subagent.journal.format_4 import convert_record_to_format_4
from tests.support import FIXTURES


def list_values(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in list_values(item)]
    return [value]


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key in expected:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def test_every_value_of_format_3_is_loaded():
    adapter = TypeAdapter(Subagent)
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((FIXTURES / "journal-3.sql").read_text())
        records = [record for (record,) in db.execute("SELECT record FROM subagents")]
    assert records
    for record in records:
        converted = convert_record_to_format_4(record)
        assert list_values(json.loads(converted)) == list_values(json.loads(record))
        loaded = adapter.dump_python(adapter.validate_json(converted), mode="json")
        if verification := loaded["run"]["verification"]:
            verification["checks_changed"] = []  # format 5 moves it
        assert_contains(loaded, json.loads(converted))


def test_keys_in_user_json_are_not_renamed():
    user_json = {"place": {"dir": 1}, "why": 2, "remedy": 3}
    phase = {"outcome": {"output": user_json}, "approvals": [{"call": {"input": user_json}}]}
    record = {"options": {"output_schema": user_json}, "run": {"phase": phase}}
    assert json.loads(convert_record_to_format_4(json.dumps(record))) == record
