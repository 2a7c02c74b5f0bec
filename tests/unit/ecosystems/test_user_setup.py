"""The user's environments, and the files that their tools' configuration names."""

import pytest

from hive_subagent.ecosystems.python import Python, layout
from hive_subagent.sandbox import tool_configs
from hive_subagent.sandbox.git_environment import UserGitConfig
from tests.unit.ecosystems.support import run_job, write_files

MAVEN_SETTINGS = """\ufeff<?xml version="1.0"?>\r
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">\r
  <localRepository>${user.home}/jars</localRepository> <!-- SECRET -->
  <servers><server><id>m</id><password>SECRET</password></server></servers>
  <proxies><proxy><host>h</host><password>SECRET</password></proxy></proxies>
  <mirrors><mirror><mirrorOf>*</mirrorOf><url>https://u:SECRET@m.example</url></mirror></mirrors>
  <profiles><profile><properties><sonar.login>SECRET</sonar.login></properties></profile></profiles>
</settings>"""


def prepare_configs(home, files):
    """Return the text of all copies, and the paths that they make readable."""
    write_files(home, files)
    copy = home / "copy"
    _, paths = run_job(lambda: tool_configs.prepare_tool_configs(copy, {}, UserGitConfig(home)))
    return "".join(path.read_text() for path in copy.rglob("*") if path.is_file()), paths


@pytest.mark.parametrize(
    ("files", "expected_prefix"),
    [
        ({"project/a/pyvenv.cfg": "", "project/.venv/pyvenv.cfg": ""}, "project/.venv"),
        ({"project/.pixi/envs/default/bin/python": ""}, "project/.pixi/envs/default"),
        (
            {
                "project/environment.yml": "\ufeffname: 'shop'\r\n",
                ".conda/environments.txt": "{home}/gone/shop\n{home}/envs/shop\n",
                "envs/shop/conda-meta/history": "",
            },
            "envs/shop",
        ),
        (
            {
                "project/Pipfile": "",
                ".local/share/virtualenvs/a/.project": "{home}/other",
                ".local/share/virtualenvs/b/.project": "{home}/project",
            },
            ".local/share/virtualenvs/b",
        ),
        (
            {"hatch/env/virtual/shop/{hash}/shop/pyvenv.cfg": ""},
            "hatch/env/virtual/shop/{hash}/shop",
        ),
    ],
)
def test_project_environment_is_found(home, files, expected_prefix):
    def expand(text):
        return text.format(home=home, hash=layout.hash_project_path(home / "project"))

    write_files(home, {expand(path): expand(text) for path, text in files.items()})
    env = {"HATCH_DATA_DIR": str(home / "hatch")}
    environment = Python().find_project_environment(home / "project", env)
    assert environment.prefix == home / expand(expected_prefix)
    assert not Python().find_project_environment(home / "unrelated", env)


def test_maven_settings_keep_mirror_and_lose_secrets(home):
    text, paths = prepare_configs(home, {".m2/settings.xml": MAVEN_SETTINGS, "jars/a": ""})
    assert "<url>https://m.example</url>" in text
    assert "SECRET" not in text
    assert paths == [home / "jars"]


def test_conda_and_pixi_settings_keep_channels_and_lose_tokens(home):
    files = {
        ".condarc": "channels: [https://c.example/t/SECRET/main]\nproxy_servers: {a: SECRET}",
        ".pixi/config.toml": '[mirrors]\n"https://a.example" = ["https://u:SECRET@b.example"]',
    }
    text, _ = prepare_configs(home, files)
    assert "https://c.example/main" in text
    assert "https://b.example" in text
    assert "SECRET" not in text


def test_only_public_files_that_settings_name_are_readable(home):
    files = {
        ".config/pip/pip.conf": "[global]\nfind-links = ~/wheels file:///srv/my%20wheels\n"
        "client-cert = /etc/private.pem\nindex-url = https://a.example/simple",
        ".npmrc": "cafile=/srv/ca.pem\nkeyfile=/srv/key.pem",
        ".cargo/config.toml": '[source.local]\ndirectory = "/srv/crates"',
    }
    _, paths = prepare_configs(home, files)
    assert set(map(str, paths)) == {
        f"{home}/wheels",
        "/srv/my wheels",
        "/srv/ca.pem",
        "/srv/crates",
        f"{home}/.m2/repository",
    }
