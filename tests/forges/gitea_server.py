"""A real Gitea on loopback, and the actions of people and CI on its repositories."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx2

from hive_subagent.testing import wait_until
from tests.support import skip_missing_dependency

GITEA_PATH = Path(__file__).parent / "node_modules/.gitea/bin/gitea"
PASSWORD = "password-of-test-users"
_CONFIG = """
RUN_USER = {user}
WORK_PATH = {root}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[oauth2]
ENABLED = false
[log]
LEVEL = Error
"""


def poll_until(condition):
    """Like `wait_until`, with a longer interval, since each request to Gitea is expensive."""
    return wait_until(lambda: condition() or time.sleep(0.5), 120)


@contextmanager
def run_gitea(root):
    if not GITEA_PATH.exists():
        skip_missing_dependency("Gitea, which scripts/setup-forges installs")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (root / "app.ini").write_text(_CONFIG.format(user=getpass.getuser(), root=root, port=port))
    argv = [GITEA_PATH, "--config", root / "app.ini"]
    options = {"env": {"PATH": os.environ["PATH"], "HOME": str(root), "USER": getpass.getuser()}}
    with (root / "gitea.log").open("wb") as log:
        options |= {"cwd": root, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with (
            subprocess.Popen([*argv, "web"], **options) as process,
            httpx2.Client(trust_env=False, verify=False, timeout=60) as http,
        ):
            try:
                gitea = Gitea(f"127.0.0.1:{port}", http)
                poll_until(lambda: process.poll() is not None or gitea.is_ready())
                assert process.poll() is None, (root / "gitea.log").read_text()
                user = ["--username=owner", f"--password={PASSWORD}", "--email=owner@example.org"]
                flags = ["--admin", "--must-change-password=false"]
                subprocess.run(
                    [*argv, "admin", "user", "create", *user, *flags], check=True, **options
                )
                gitea.create_users()
                yield gitea
            finally:
                process.kill()


class Gitea:
    """`owner` administers it. `bot`, the daemon's user, and `writer` get write access."""

    def __init__(self, host, http):
        self.host, self.url, self.http = host, f"http://{host}", http
        self.token = ""
        self._ids = count(1)

    def is_ready(self):
        with suppress(httpx2.TransportError):
            return self.http.get(f"{self.url}/api/v1/version").is_success

    def call(self, method, path, body=None, user="owner"):
        url = f"{self.url}/api/v1{path}"
        response = self.http.request(method, url, json=body, auth=(user, PASSWORD))
        assert response.is_success, (path, response.status_code, response.text)
        return response.json() if response.content else None

    def create_users(self):
        for name in ("bot", "writer", "stranger"):
            user = {"username": name, "email": f"{name}@example.org", "password": PASSWORD}
            self.call("POST", "/admin/users", user | {"must_change_password": False})
        token = {"name": "daemon", "scopes": ["write:repository"]}
        self.token = self.call("POST", "/users/bot/tokens", token, "bot")["sha1"]

    def create_repository(self, *, in_organization=False):
        name = f"project{next(self._ids)}"
        if in_organization:
            self.call("POST", "/orgs", {"username": f"{name}-team"})
        path = f"/orgs/{name}-team/repos" if in_organization else "/user/repos"
        repository = GiteaRepository(self, self.call("POST", path, {"name": name})["full_name"])
        for user in ("bot", "writer"):
            repository.call("PUT", f"/collaborators/{user}", {"permission": "write"})
        return repository


class GiteaRepository:
    def __init__(self, gitea, name):
        self.gitea, self.name = gitea, name
        self.clone_url = f"{gitea.url}/{name}.git"
        self.owner_url = f"http://owner:{PASSWORD}@{gitea.host}/{name}.git"

    def call(self, method, path, body=None, user="owner"):
        return self.gitea.call(method, f"/repos/{self.name}{path}", body, user)

    def connect_project(self, run_shell, **rules):
        """Push the `main` in which `run_shell` runs, and protect it with `rules`."""
        run_shell(
            f"""git push -q {self.owner_url} main
            git remote add origin {self.clone_url}
            git config branch.main.remote origin; git config branch.main.merge refs/heads/main"""
        )
        poll_until(lambda: not self.call("GET", "")["empty"])
        self.call("POST", "/branch_protections", {"rule_name": "main", **rules})

    def list_pulls(self):
        pulls = []
        for page in count(1):
            if not (items := self.call("GET", f"/pulls?state=all&page={page}")):
                break
            pulls += items
        return pulls

    def get_head(self, number):
        return self.call("GET", f"/pulls/{number}")["head"]["sha"]

    def set_status(self, commit, state, description="", context="ci"):
        status = {"context": context, "state": state, "description": description}
        self.call("POST", f"/statuses/{commit}", status)

    def fail_next_job(self, log_lines):
        """Act as a runner of Gitea Actions: take the next job, upload its log, and fail it."""
        gitea, headers = self.gitea, {}

        def call_service(method, **body):
            url = f"{gitea.url}/api/actions/runner.v1.RunnerService/{method}"
            return gitea.http.post(url, json=body, headers=headers).raise_for_status().json()

        token = self.call("POST", "/actions/runners/registration-token")["token"]
        runner = call_service("Register", name="test", token=token, labels=["test"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        task_id = poll_until(lambda: call_service("FetchTask").get("task"))["id"]
        rows = [{"time": "2027-01-01T00:00:00Z", "content": line} for line in log_lines]
        call_service("UpdateLog", taskId=task_id, rows=rows, noMore=True)
        call_service("UpdateTask", state={"id": task_id, "result": "RESULT_FAILURE"})

    def add_review(self, number, user, event, body="Reviewed.", comments=()):
        comments = [{"path": path, "new_position": 1, "body": text} for path, text in comments]
        review = {"event": event, "body": body, "comments": comments}
        self.call("POST", f"/pulls/{number}/reviews", review, user)
