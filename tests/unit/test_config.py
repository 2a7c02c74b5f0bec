"""Loading settings from config.toml, environment variables and flags."""

import pytest

from hive_subagent.config import load_settings
from hive_subagent.core.errors import InvalidInputError


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "config.toml"


def test_flags_override_variables_which_override_file(config_path, monkeypatch):
    config_path.write_text("port = 1\nmax_running = 1\nlinger_s = 1")
    monkeypatch.setenv("HIVE_SUBAGENT_PORT", "2")
    monkeypatch.setenv("HIVE_SUBAGENT_MAX_RUNNING", "2")
    settings = load_settings(config_path, {"port": 3})
    assert (settings.port, settings.max_running, settings.linger_s) == (3, 2, 1)


@pytest.mark.parametrize("value", ['["a.org", "b.org"]', "a.org, b.org"])
def test_list_variable_accepts_json_or_commas(config_path, monkeypatch, value):
    monkeypatch.setenv("HIVE_SUBAGENT_ALLOWED_DOMAINS", value)
    assert load_settings(config_path).allowed_domains == ("a.org", "b.org")


def test_file_with_bom_and_crlf_loads(config_path):
    config_path.write_bytes(b"\xef\xbb\xbf# mine\r\nport = 1\r\n")
    assert load_settings(config_path).port == 1


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"prot = 1", "unknown key 'prot'. Did you mean 'port'?"),
        (b"[hive]\nport = 1", "unknown key 'hive'"),
        (b"_env_file = 'x'", "unknown key '_env_file'"),
        (b"max_running = 0", "max_running: Input should be greater"),
        (b"sandbox = 'of'", "sandbox: Input should be 'auto'"),
        (b"trusted_dirs = ['here']", "trusted_dirs.0: 'here' is relative"),
        (b"[mcp_servers.hive]", "mcp_servers: the name 'hive'"),
        (b"port = 1\nsandbox = off", "line 2"),
        ("port = 1".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_error_names_invalid_key_or_line(config_path, content, expected_message):
    config_path.write_bytes(content)
    with pytest.raises(InvalidInputError) as error:
        load_settings(config_path)
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ('[projects."/a"]\nverfy = "x"', "unknown argument 'verfy'; use verify"),
        ('[projects."/a"]\nlocal_ports = [0]', "local_ports.0"),
        ('[projects."/a"]\nname = "x"', "belongs to a single start"),
        ('[projects.app]\nverify = "x"', "is relative"),
    ],
)
def test_project_defaults_are_validated_on_load(tmp_path, table, expected_message):
    (tmp_path / "config.toml").write_text(table)
    with pytest.raises(InvalidInputError, match=expected_message):
        load_settings(tmp_path / "config.toml")
