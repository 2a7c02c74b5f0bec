import base64
import hashlib
import tomllib
from pathlib import Path

import platformdirs
import pytest

from hive_subagent.ecosystems.python import Python
from hive_subagent.ecosystems.relocation import Relocation
from hive_subagent.workspace.regenerable import is_regenerable
from tests.unit.ecosystems.support import copy_configs, is_readable, prepare_cache, write_files

SITE_PACKAGES = "lib/python3.15/site-packages"


def get_poetry_key(project_directory):
    digest = hashlib.sha256(bytes(project_directory)).digest()
    return f"app-{base64.urlsafe_b64encode(digest).decode()[:8]}"


def test_pip_copy_merges_files_and_strips_credentials(home):
    write_files(home, {".pip/pip.conf": "[global]\ntimeout = 1\nretries = 2\nproxy = hush"})
    override = "[global]\ntimeout = 9\nindex-url = https://ada:hush@example.org/simple"
    write_files(home, {".config/pip/pip.conf": override})
    lines = Path(copy_configs(home)["PIP_CONFIG_FILE"]).read_text().splitlines()
    assert lines == ["[global]", "timeout=9", "retries=2", "index-url=https://example.org/simple"]


def test_base_interpreter_of_environment_on_path_is_readable(home):
    write_files(home, {"venv/pyvenv.cfg": "", "venv/bin/tool": "", "base/bin/python3": ""})
    (home / "venv/bin/python").symlink_to(home / "base/bin/python3")
    assert is_readable(home, "venv/pyvenv.cfg", PATH=f"{home}/venv/bin")
    assert is_readable(home, "base/lib", PATH=f"{home}/venv/bin")
    assert not is_readable(home, "base/etc", PATH=f"{home}/venv/bin")


@pytest.mark.parametrize(
    ("texts", "expected_path"),
    [
        ({"README.md": ""}, None),
        ({"setup.py": ""}, "/clone:/extra"),
        ({"pyproject.toml": "", "src/app.py": ""}, "/clone/src:/extra"),
        ({f".venv/{SITE_PACKAGES}/app.pth": "CHECKOUT/lib\n/other"}, "/clone/lib:/extra"),
        (
            {f".venv/{SITE_PACKAGES}/__editable___app_finder.py": "{'app': 'CHECKOUT/lib/app'}"},
            "/clone/lib:/extra",
        ),
    ],
)
def test_python_path_prefers_sources_of_clone(home, texts, expected_path):
    write_files(home, {name: text.replace("CHECKOUT", str(home)) for name, text in texts.items()})
    relocation = Relocation(home, Path("/clone"))
    clone_env = Python().build_clone_env(home, relocation, {"PYTHONPATH": "/extra"})
    assert clone_env.get("PYTHONPATH") == expected_path


def test_poetry_environment_is_copied_relocated_and_selected(home):
    source_project, copy_project = home / "project", home / "clone"
    virtualenvs = platformdirs.user_cache_path("pypoetry") / "virtualenvs"
    original = virtualenvs / f"{get_poetry_key(source_project)}-py3.15"
    write_files(source_project, {"poetry.lock": ""})
    write_files(original, {"bin/app": f"#!{original}/bin/python", "app.pth": str(source_project)})
    _, cache_env = prepare_cache(home, {source_project: copy_project})
    copy = Path(cache_env["POETRY_VIRTUALENVS_PATH"], f"{get_poetry_key(copy_project)}-py3.15")
    assert (copy / "bin/app").read_text() == f"#!{copy}/bin/python"
    assert (copy / "app.pth").read_text() == str(copy_project)
    selections = tomllib.loads((copy.parent / "envs.toml").read_text())
    assert selections == {get_poetry_key(copy_project): {"minor": "3.15", "patch": "3.15"}}


def test_install_artifacts_require_virtual_environment(tmp_path):
    untracked_paths = ["app.egg-info", "app/_version.py", "notes.txt"]
    assert list(Python().list_install_artifacts([tmp_path], untracked_paths)) == []
    write_files(tmp_path, {"pyvenv.cfg": ""})
    assert list(Python().list_install_artifacts([tmp_path], untracked_paths)) == untracked_paths[:2]


def test_dist_directory_is_regenerable_only_with_distributions_alone(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "", "dist/app-1.tar.gz": ""})
    assert is_regenerable(tmp_path / "dist")
    write_files(tmp_path, {"dist/notes.txt": ""})
    assert not is_regenerable(tmp_path / "dist")
