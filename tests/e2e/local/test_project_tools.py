"""Tools find the sandbox's proxy, the user's configuration and the project's environment."""

from pathlib import Path

from hive_subagent.testing import bash
from tests.package_server import serve_files
from tests.support import require_program, skip_without_sandbox

# Maven resolves a parent with no plugin, so `mvn validate` needs no other download.
COORDINATES = "<groupId>g</groupId><artifactId>{}</artifactId><version>1</version>"
POM = "<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>{}</project>"
PARENT_PATH, PARENT_POM = "g/parent/1/parent-1.pom", POM.format(COORDINATES.format("parent"))
CHILD_POM = POM.format(f"<parent>{COORDINATES.format('parent')}</parent><artifactId>a</artifactId>")


def write_maven_mirror(rig, url):
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
    (rig.user_home / ".m2").mkdir(exist_ok=True)
    (rig.user_home / ".m2/settings.xml").write_text(
        f"<settings><mirrors>{mirror}</mirrors></settings>"
    )


def test_maven_and_node_fetch_reach_allowed_host(rig):
    skip_without_sandbox()
    require_program("mvn", "maven")
    require_program("node", "nodejs")
    rig.commit_files({"pom.xml": CHILD_POM})
    url = "http://packages.invalid"
    write_maven_mirror(rig, url)
    fetch = f"node -e \"fetch('{url}/text').then(r => r.text()).then(console.log)\""
    with serve_files({f"/{PARENT_PATH}": PARENT_POM.encode(), "/text": b"fetched"}) as proxy:
        # The sandbox's proxy passes requests to this one, so that none leaves the machine.
        rig.env |= {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
        rig.env["PATH"] = f"{Path(require_program('node')).parent}:{rig.env['PATH']}"
        options = {"worktree": True, "allowed_domains": ["packages.invalid"], "max_turns": 1}
        (output,) = rig.serve().collect_tool_results(
            bash(f"touch edit; {fetch}"), verify="mvn -B validate", **options
        )
    assert "fetched" in output
    assert rig.get_status("a")["verified"]


def test_offline_maven_uses_user_downloads_and_file_mirror(sandboxed_daemon):
    daemon = sandboxed_daemon
    require_program("mvn", "maven")
    daemon.commit_files({"pom.xml": CHILD_POM})
    grandparent = f"<parent>{COORDINATES.format('root')}</parent>"
    for path, text in {
        f".m2/repository/{PARENT_PATH}": POM.format(grandparent + COORDINATES.format("parent")),
        "mirror/g/root/1/root-1.pom": POM.format(COORDINATES.format("root")),
    }.items():
        (daemon.user_home / path).parent.mkdir(parents=True)
        (daemon.user_home / path).write_text(text)
    write_maven_mirror(daemon, "file://${user.home}/mirror")
    (output,) = daemon.collect_tool_results(bash("mvn -B -o validate"), worktree=True)
    assert "BUILD SUCCESS" in output


def test_project_environment_is_on_path(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitignore": ".venv", "environment.yml": "name: shop\n"})
    create_runner = "printf '#!/bin/sh\\necho $0\\n' | install -D /dev/stdin {}/bin/runner"
    daemon.run_shell(
        f"{create_runner.format('~/envs/shop')}; mkdir ~/envs/shop/conda-meta ~/.conda;"
        " echo ~/envs/shop > ~/.conda/environments.txt"
    )
    options = {"worktree": True, "verify": "runner", "max_turns": 1}
    (output,) = daemon.collect_tool_results(bash("runner"), name="conda", **options)
    assert output == f"{daemon.user_home}/envs/shop/bin/runner"
    daemon.run_shell(f"{create_runner.format('.venv')}; touch .venv/pyvenv.cfg")
    (output,) = daemon.collect_tool_results(bash("runner"), name="venv", **options)
    assert output.endswith("/venv/.venv/bin/runner")
    assert all(daemon.get_status(name)["verified"] for name in ("conda", "venv"))
