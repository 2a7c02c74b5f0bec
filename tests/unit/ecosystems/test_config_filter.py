import tomllib

import pytest

from hive_subagent.ecosystems.config_filter import ConfigFilter

TOML_CONFIG = """\ufeff
exclude-newer = 2026-01-02T03:04:05Z
unknown = "hush"
[[index]]
url = "https://ada:hush@example.org/simple"
token = "hush"
[registries.private]
token = "hush"
[target.'cfg(target_os = "linux")']
runner = "a\\u007f\\U0001F600"
[profile.test.env]
timeout = "hush"
"""


def test_toml_copy_keeps_public_values_and_their_types(tmp_path):
    (path := tmp_path / "config.toml").write_text(TOML_CONFIG)
    assert tomllib.loads(ConfigFilter().filter_toml(path)) == {
        "exclude-newer": tomllib.loads("time = 2026-01-02T03:04:05Z")["time"],
        "index": [{"url": "https://example.org/simple"}],
        "target": {'cfg(target_os = "linux")': {"runner": "a\x7f\U0001f600"}},
    }


@pytest.mark.parametrize("text", ["", "not TOML", '[registry]\ntoken = "hush"'])
def test_toml_without_public_values_gives_empty_text(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    assert ConfigFilter().filter_toml(path) == ""


def test_additional_pattern_admits_no_secret_key(tmp_path):
    (path := tmp_path / "rc").write_text("color = red\ncolor-token = hush\n# color = hush\n")
    assert ConfigFilter().filter_key_values(path) == ""
    assert ConfigFilter("color").filter_key_values(path) == "color=red\n"
