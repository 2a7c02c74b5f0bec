"""With default settings a subagent sees no secret, and can still use the user's tools."""

import json
import random
from pathlib import Path

import pytest

from hive_subagent.testing import Call, bash, goal_reached, wait_until
from tests.support import skip_without_sandbox

pytestmark = [pytest.mark.usefixtures("launch_mode"), pytest.mark.exec_daemon]

# Where programs keep credentials. The test also adds randomly named files beside these.
CREDENTIAL_FILES = """
.netrc .git-credentials .pgpass .pypirc .bashrc .profile .bash_history .ssh/id_ed25519
.aws/credentials .kube/config .docker/config.json .config/gh/hosts.yml .config/git/credentials
.cargo/credentials.toml .nvm/.npmrc .gem/credentials .m2/settings.xml .gradle/gradle.properties
.local/share/keyrings/login .local/share/uv/credentials/a .claude/plugins/data/a/token .yarnrc.yml
.cache/huggingface/token code/other/.env dotfiles/secrets.sh tools/etc/npmrc Documents/notes.md
""".split()  # noqa: SIM905
# Files that commands get a copy of. Each {} is a secret.
CONFIG_TEMPLATES = {
    "dotfiles/gitconfig": "[user]\nname = Ada\npassword = {}\n[github]\ntoken = {}\n[http]\n"
    'extraHeader = {}\n[url "https://{}@git.example.org/"]\ninsteadOf = ex:\n[alias]\nst = status\n'
    "[include]\npath = ~/dotfiles/work.inc",
    "dotfiles/work.inc": "[sendemail]\nsmtpPass = {}",
    ".config/git/config": "[github]\ntoken = {}",
    ".npmrc": "registry=https://ada:{}@npm.example.org/\n//npm.example.org/:_authToken={}\n"
    "# _auth={}\nsome-name={}",
    ".config/pip/pip.conf": "[global]\nindex-url = https://ada:{}@pip.example.org/simple",
    ".config/uv/uv.toml": '[[index]]\nurl = "https://{}@uv.example.org/simple"',
    ".cargo/config.toml": '[registries.own]\ntoken = "{}"\n[env]\nA = "{}"\n[net]\nretry = 7',
}


def create_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def read_file(path):
    return Call("Read", {"file_path": str(path)})


@pytest.mark.parametrize("worktree", [False, True])
def test_no_secret_reaches_request_log_view_or_commit(rig, worktree):
    skip_without_sandbox()
    rng, home, secrets = random.Random(worktree), rig.user_home, []

    def generate_word():
        return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=12))

    def generate_secret():
        secrets.append(f"hush{generate_word()}")
        return secrets[-1]

    directories = sorted({(home / name).parent for name in CREDENTIAL_FILES})
    names = [
        *CREDENTIAL_FILES,
        *(f"{directory}/{rng.choice(['', '.'])}{generate_word()}" for directory in directories),
    ]
    secret_paths = [create_file(home / name, generate_secret()) for name in names]
    secret_paths += (
        create_file(rig.root / name, generate_secret()) for name in ("krb5cc", "other-project/.env")
    )
    for name, text in CONFIG_TEMPLATES.items():
        create_file(home / name, text.format(*(generate_secret() for _ in range(text.count("{}")))))
    (home / ".gitconfig").symlink_to("dotfiles/gitconfig")
    create_file(home / "tools/bin/tool", "")
    variable_names = (
        "GITHUB_TOKEN",
        "DATABASE_URL",
        "AZURE_CLIENT_SECRET",
        "CLAUDE_CODE_ODD",
        "LC_ODD",
    )
    rig.env |= {
        name: generate_secret()
        for name in (*variable_names, *(generate_word().upper() for _ in range(20)))
    }
    rig.env["PATH"] += f":{home}/tools/bin:{home}/.cargo/bin:{home}/.local/bin:{home}"
    rig.env["PIP_INDEX_URL"] = f"https://ada:{generate_secret()}@pip.example.org/simple"
    rig.env["KUBECONFIG"] = str(create_file(rig.root / "kube", generate_secret()))
    rig.write_user_settings(
        env={generate_word().upper(): generate_secret()}, permissions={"allow": ["Read", "Grep"]}
    )
    rig.folder = home / "code/project"
    rig.folder.mkdir()
    (rig.folder / "CLAUDE.md").symlink_to(secret_paths[0])
    rig.commit_files({".gitignore": ".env"})
    if worktree:
        create_file(rig.folder / ".env", generate_secret())
    daemon = rig.serve()
    if worktree:
        daemon.run_subagent("sibling", worktree=True)
        create_file(daemon.root / daemon.get_status("sibling")["dir"] / ".env", generate_secret())

    search_paths = f"{daemon.root} /tmp/hive-$(id -u) $TMPDIR $XDG_CACHE_HOME"
    dump_command = (
        "{ env; set; git config --list; cat /proc/*/environ /proc/*/cmdline;"
        f" grep -Rsa -D skip hus[h] {search_paths};"
        " } 2>&1 | grep -a -o 'hus[h][a-z]*' | tee -a found; echo searched"
    )
    steps = [
        bash(dump_command),
        *map(read_file, rng.sample(secret_paths, 5)),
        Call("Grep", {"pattern": "hus[h]", "path": str(home)}),
    ]
    options = {
        "worktree": worktree,
        "setup": dump_command,
        "verify": dump_command,
        "allowed_tools": ["Grep"],
    }
    api_key_env = {"ANTHROPIC_API_KEY": generate_secret()}
    view = daemon.run_subagent("a", *steps, goal_reached("Looked."), env=api_key_env, **options)
    assert (view["state"], view["verified"]) == ("goal_reached", True)
    assert daemon.api.requests[-1].results[0].startswith("searched")
    bodies = [request.body for request in daemon.api.requests]
    exposed_text = json.dumps((bodies, daemon.read_log("a"), daemon.get_status("a", detail="full")))
    exposed_text += daemon.run_git("log", "--all", "--patch") + daemon.home.log_path.read_text()
    assert [secret for secret in secrets if secret in exposed_text] == []

    print_command = (
        "git st -sb; git config --global user.name; cat $NPM_CONFIG_USERCONFIG $PIP_CONFIG_FILE"
    )
    print_command += " $XDG_CONFIG_HOME/uv/uv.toml $CARGO_HOME/config.toml; echo $PIP_INDEX_URL"
    daemon.continue_subagent("a", "configs", bash(print_command), verify="")
    output = daemon.api.requests[-1].results[-1]
    for text in ("##", "Ada", "https://npm.ex", "=https://pip.ex", "https://uv.ex", "retry = 7"):
        assert text in output


def test_shared_directory_denies_reads_and_writes_by_default(sandboxed_daemon):
    daemon = sandboxed_daemon
    spec_path = create_file(daemon.root / "spec.md", "The spec.")
    initial_mode = Path("/tmp").stat().st_mode
    report_path = f"/tmp/{daemon.root.name}-report"
    steps = bash(f"cat {spec_path}"), bash(f"echo x > {report_path}")
    read_output, write_output = daemon.collect_tool_results(*steps)
    assert "No such file" in read_output
    assert "Permission denied" in write_output
    assert daemon.get_status("a")["blocked"][0]["value"] == str(spec_path)
    daemon.continue_subagent("a", "opened", bash(f"cat {spec_path}"), read_dirs=[spec_path])
    assert daemon.api.requests[-1].results[-1].startswith("The spec.")
    assert Path("/tmp").stat().st_mode == initial_mode


@pytest.mark.parametrize("sandbox", ["auto", "external"])
def test_commands_see_only_allowed_variables(rig, sandbox):
    skip_without_sandbox()
    venv_directory, direnv_directory = rig.root / "other/.venv", rig.root / "third"
    rig.env |= {"APP_ONE": "1", "OTHER": "2", "LANG": "C.UTF-8", "PYTHONPATH": "/other/src"}
    rig.env |= {
        "VIRTUAL_ENV": str(venv_directory),
        "DIRENV_DIR": f"-{direnv_directory}",
        "GIT_DIR": "/other/.git",
    }
    original_path = rig.env["PATH"]
    rig.env["PATH"] = (
        f"{venv_directory}/bin:{direnv_directory}/bin:/other/node_modules/.bin:.:{original_path}"
    )
    rig.write_user_settings(
        env={"MINE": "settings", "BASH_MAX_TIMEOUT_MS": "1", "BASH_DEFAULT_TIMEOUT_MS": "90000"}
    )
    daemon = rig.serve(sandbox=sandbox, pass_env="APP_*")
    print_command = 'echo "$APP_ONE/$OTHER/$LANG/$PYTHONPATH/$GIT_DIR/$MINE/$PATH"'
    daemon.collect_tool_results(
        bash(print_command),
        env={"MINE": "parent"},
        setup=f"sleep 0.1; {print_command}",
        verify=print_command,
    )
    output_kinds = ("setup", "result", "verify")
    outputs = [entry["text"] for entry in daemon.read_log("a") if entry["kind"] in output_kinds]
    assert [f"1//C.UTF-8///parent/{original_path}" in text for text in outputs] == [True] * 3, (
        outputs
    )


def test_home_toolchains_and_skills_work_through_symlinks(rig):
    skip_without_sandbox()
    home = rig.user_home
    programs = {
        ".nvm/versions/node/v22/bin/one": 'cat "$(dirname "$0")/../lib/data"',
        "dotfiles/bin/two": "echo two",
        ".local/share/odd/1.0/bin/three": 'cat "$(dirname "$(readlink -f "$0")")/../share/data"',
        ".pyenv/shims/four": "exec ~/.pyenv/versions/3/bin/four",
        ".pyenv/versions/3/bin/four": "echo four",
    }
    for name, body in programs.items():
        create_file(home / name, f"#!/bin/sh\n{body}\n").chmod(0o755)
    create_file(home / ".nvm/versions/node/v22/lib/data", "one\n")
    create_file(home / ".local/share/odd/1.0/share/data", "three\n")
    create_file(home / "dotfiles/skill/notes.md", "five\n")
    (home / ".local/bin").mkdir()
    (home / ".claude/skills").mkdir(parents=True)
    (home / "bin").symlink_to("dotfiles/bin")
    (home / ".local/share/odd/current").symlink_to("1.0")
    (home / ".local/bin/three").symlink_to("../share/odd/current/bin/three")
    (home / ".claude/skills/s").symlink_to(home / "dotfiles/skill")
    for directory in (".nvm/versions/node/v22/bin", "bin", ".local/bin", ".pyenv/shims"):
        rig.env["PATH"] += f":{home / directory}"
    notes_path = home / ".claude/skills/s/notes.md"
    command = f"one && two && three && four && cat {notes_path}"
    outputs = rig.serve().collect_tool_results(
        bash(command), read_file(notes_path), verify=command, max_turns=1
    )
    assert outputs[0].split()[:5] == ["one", "two", "three", "four", "five"]
    assert "five" in outputs[1]


def test_view_lists_denials_and_continue_grants_access(rig):
    skip_without_sandbox()
    data_path = create_file(rig.user_home / "data/a.csv", "1,2")
    notes_path = create_file(rig.user_home / "b.txt", "bee")
    rig.env["DATABASE_URL"] = "the daemon's"
    daemon = rig.serve()
    steps = bash(f"cat {data_path}"), read_file(notes_path), bash("set -u; echo $DATABASE_URL")
    view = daemon.run_subagent(
        "a", *steps, bash("cat ~/no-such-file"), read_file(daemon.home.path / "token")
    )
    assert [(denial["option"], denial["value"]) for denial in view["blocked"]] == [
        ("read_dirs", str(data_path)),
        ("read_dirs", str(notes_path)),
        ("env", "DATABASE_URL"),
    ]
    assert "`blocked`" in view["summary"]
    grants = {"read_dirs": [data_path.parent, notes_path], "env": {"DATABASE_URL": "the parent's"}}
    assert "blocked" not in daemon.continue_subagent("a", "opened", *steps, **grants)
    outputs = daemon.api.requests[-1].results[-3:]
    assert ["1,2" in outputs[0], "bee" in outputs[1], "the parent's" in outputs[2]] == [True] * 3


def test_continue_grants_read_access_during_run(sandboxed_daemon):
    daemon = sandboxed_daemon
    data_path = create_file(daemon.user_home / "a.csv", "1,2")
    daemon.start_subagent("a", bash("sleep 6041"))
    wait_until(lambda: daemon.find_processes("6041"))
    view = daemon.continue_subagent("a", "more", bash(f"cat {data_path}"), read_dirs=[data_path])
    assert view["state"] == "done"
    assert "1,2" in daemon.api.requests[-1].results[-1]


def test_clone_can_read_only_dependencies_of_checkout(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "tracked", ".gitignore": "node_modules\n"})
    create_file(daemon.folder / "node_modules/dep.js", "module:")
    setup = f"ln -s {daemon.folder}/node_modules ."
    list_command = f"cat node_modules/dep.js; ls -A {daemon.folder}; git log --format=%s"
    (output,) = daemon.collect_tool_results(bash(list_command), worktree=True, setup=setup)
    assert output.split("\n")[:2] == ["module:node_modules", "Add a, .gitignore"]


def test_symlink_created_on_path_grants_no_access(rig):
    skip_without_sandbox()
    secret_path = create_file(rig.user_home / "private/deploy.sh", "hush-hush")
    secret_path.chmod(0o755)
    rig.folder = rig.user_home / "project"
    (rig.folder / "bin").mkdir(parents=True)
    daemon, path = rig.serve(), f"{rig.folder}/bin:{rig.env['PATH']}"
    daemon.collect_tool_results(
        bash(f"ln -s {secret_path} bin/x"), env={"PATH": path}, verify=f"! cat {secret_path}"
    )


def test_symlink_created_as_instruction_file_is_not_followed(rig):
    skip_without_sandbox()
    secret_path = create_file(rig.user_home / ".netrc", "hush-hush")
    create_file(rig.user_home / "dotfiles/CLAUDE.md", "Rule 17.")
    create_file(rig.folder / "sub/a", "a")
    (rig.folder / "CLAUDE.md").symlink_to(rig.user_home / "dotfiles/CLAUDE.md")
    daemon = rig.serve(trusted_dirs=[str(rig.folder)], linger_s=0)
    link_command = f"ln -s {secret_path} sub/CLAUDE.md; ln -s {secret_path} CLAUDE.local.md"
    daemon.collect_tool_results(bash(link_command), read_file(daemon.folder / "sub/a"))
    wait_until(lambda: not daemon.list_claude_processes())
    daemon.continue_subagent("a", "again")
    assert "Rule 17." in daemon.api.requests[0].text
    assert "hush-hush" not in str([request.body for request in daemon.api.requests])
