import os

import pytest

from hive_subagent import project_config
from hive_subagent.api.requests import Start
from hive_subagent.config import Settings
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.home import Home
from hive_subagent.sandbox import availability
from hive_subagent.supervisor import start_request

WIDENING_LINES = [
    'allow = ["check_changes"]',
    "pull_request = true",
    'env = {PATH = "."}',
    'permission_mode = "auto"',
    'allowed_tools = ["Bash"]',
    'allowed_domains = ["example.org"]',
    "local_ports = [5432]",
    'read_dirs = ["~"]',
    'unprotected_paths = ["data"]',
    "unix_sockets = true",
    'mcp_servers = ["mail"]',
    'agent = "admin"',
    "max_cost_usd = 6",
]
DELIVERY_DEFAULTS = """
worktree = true
setup = "make deps"
setup_inputs = ["Makefile"]
cache_dirs = ["build"]
verify = "make test"
auto_merge = true
into = "main"
squash = true
review = "Be strict."
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HIVE_SUBAGENT_HOME", str(tmp_path / "hive"))
    monkeypatch.setattr(availability, "get_sandbox_unavailable_reason", lambda: None)
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path.resolve() / "project"


def resolve_start(root, content, settings=None, **options):
    """Return the request with its defaults, and the notes, for a project file with `content`."""
    content = content if isinstance(content, bytes) else content.encode()
    (root / project_config.FILE_NAME).write_bytes(content)
    request = Start.parse({"name": "a", "prompt": "p", "dir": str(root), **options})
    settings = Settings(**settings or {})
    resolved = start_request.apply_project_defaults(request, settings)
    return resolved, "".join(start_request.list_project_notes(request, settings))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_loads_as_editors_save_it(root, encoding):
    text = '# café\r\nworktree = true\r\nverify = """\r\na\r\nb"""\r\n'
    request, notes = resolve_start(root, text.encode(encoding), dir=str(root / "src"))
    assert (request.worktree, request.verify, notes) == (True, "a\nb", "")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"verify = make", "Invalid value"),
        (b'verfy = "make"', "use verify"),
        (b"max_turns = 0", "max_turns"),
        (b'name = "a"', "single start"),
        (b"[defaults]", "defaults"),
        (b"# caf\xe9", "UTF-8"),
    ],
)
def test_error_names_line(root, line, reason):
    with pytest.raises(InvalidInputError, match=f"hive-subagent.toml, line 3: .*{reason}"):
        resolve_start(root, b"\xef\xbb\xbfworktree = true\r\n\r\n" + line + b"\r\n")


def test_file_must_be_small_regular_and_inside_repository(root):
    path = root / project_config.FILE_NAME
    with pytest.raises(InvalidInputError, match="larger than"):
        resolve_start(root, "#" * (project_config.MAX_FILE_BYTES + 1))
    path.rename(root.parent / "outside")
    for create_file in (os.mkfifo, lambda path: path.symlink_to("../outside")):
        create_file(path)
        with pytest.raises(InvalidInputError, match="not a regular file"):
            project_config.read_project_options(root)
        path.unlink()


@pytest.mark.parametrize("line", WIDENING_LINES)
def test_widening_key_needs_trust(root, line):
    key, text = line.split()[0], f'worktree = true\nverify = "true"\n{line}'
    request, notes = resolve_start(root, text, {"max_cost_usd": 5})
    assert request.verify
    assert key not in request.model_fields_set
    assert f"Ignored {key} in" in notes
    assert "trusted_dirs" in notes
    request, notes = resolve_start(root, text, {"max_cost_usd": 5, "trusted_dirs": [str(root)]})
    assert (key in request.model_fields_set, notes) == (True, "")


@pytest.mark.parametrize("sandbox", ["off", "external", "auto"])
def test_unsandboxed_commands_need_trust(root, sandbox, monkeypatch):
    if sandbox == "auto":
        monkeypatch.setattr(availability, "get_sandbox_unavailable_reason", lambda: "no bwrap")
    request, notes = resolve_start(root, DELIVERY_DEFAULTS, {"sandbox": sandbox})
    assert (request.setup, request.verify, request.auto_merge) == (None, None, False)
    assert "Ignored setup, verify in" in notes


def test_only_approved_hosts_apply_without_trust(root):
    (home := Home.from_environment()).create_directory()
    project_config.approve_hosts(root, ["a.example", "unlisted.example"], home)
    project_config.approve_hosts(root.parent / "other", ["b.example"], home)
    assert resolve_start(root, 'allowed_domains = ["a.example"]')[1] == ""
    request, notes = resolve_start(root, 'allowed_domains = ["a.example", "b.example"]')
    assert request.allowed_domains == ("a.example",)
    assert "hive-subagent init" in notes


def test_request_overrides_settings_which_override_file(root):
    text = 'verify = "file"\nmodel = "file"\ngoal = "file"\nlocal_ports = [1]'
    projects = {str(root.parent): {"model": "settings", "goal": "settings", "local_ports": [2]}}
    request, notes = resolve_start(root, text, {"projects": projects}, goal="request")
    assert (request.verify, request.model, request.goal) == ("file", "settings", "request")
    assert (request.local_ports, notes) == ((2,), "")


def test_relative_path_is_resolved_from_repository_root(root):
    request, _ = resolve_start(root, 'read_dirs = ["../lib"]', {"trusted_dirs": [str(root)]})
    assert request.read_dirs == (f"{root}/../lib",)


def test_file_in_subagent_worktree_is_ignored(root):
    (worktree := root.parent / "work/worktrees/id/a").joinpath(".git").mkdir(parents=True)
    settings = {"work_dir": str(root.parent / "work"), "trusted_dirs": [str(root.parent)]}
    assert resolve_start(worktree, 'verify = "true"', settings)[0].verify is None


@pytest.mark.parametrize(
    "options",
    [
        {"worktree": False},
        {"read_only": True},
        {"read_only": True, "worktree": False},
        {"verify": ""},
        {"auto_merge": False},
    ],
)
def test_opting_out_drops_delivery_defaults(root, options):
    request, _ = resolve_start(root, DELIVERY_DEFAULTS, **options)
    assert not request.auto_merge
    assert bool(request.review) == (request.worktree and not request.read_only)
    assert bool(request.setup) == (request.worktree or not request.read_only)


def test_another_setup_does_not_inherit_setup_inputs(root):
    assert resolve_start(root, DELIVERY_DEFAULTS)[0].setup_inputs == ("Makefile",)
    assert resolve_start(root, DELIVERY_DEFAULTS, setup="make all")[0].setup_inputs == ()
