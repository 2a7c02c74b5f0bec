"""A stand-in for GitHub's REST API on loopback, over a bare repository.

Each request and each routed reply is validated against GitHub's OpenAPI description.
"""

import hashlib
import json
import threading
from collections import deque
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.forges.openapi import Operation
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell

TOKEN = "token-of-the-fake-github"
_REPOSITORY = "/repos/{owner}/{repo}"
_PULL = f"{_REPOSITORY}/pulls/{{pull_number}}"
_ROUTES = {
    "get_user": ("GET", "/user"),
    "get_repository": ("GET", _REPOSITORY),
    "list_pulls": ("GET", f"{_REPOSITORY}/pulls"),
    "create_pull": ("POST", f"{_REPOSITORY}/pulls"),
    "get_pull": ("GET", _PULL),
    "list_reviews": ("GET", f"{_PULL}/reviews"),
    "list_comments": ("GET", f"{_PULL}/comments"),
    "merge_pull": ("PUT", f"{_PULL}/merge"),
    "enqueue_pull": ("PUT", f"{_PULL}/merge-async"),
    "update_branch": ("PUT", f"{_PULL}/update-branch"),
    "list_check_runs": ("GET", f"{_REPOSITORY}/commits/{{ref}}/check-runs"),
    "get_status": ("GET", f"{_REPOSITORY}/commits/{{ref}}/status"),
    "get_job_log": ("GET", f"{_REPOSITORY}/actions/jobs/{{job_id}}/logs"),
    "get_permission": ("GET", f"{_REPOSITORY}/collaborators/{{username}}/permission"),
}


@cache
def load_operations():
    return {name: Operation(*route) for name, route in _ROUTES.items()}


@contextmanager
def serve_http(handle_request):
    """Yield the URL of a server on which `handle_request` returns status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def send_reply(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, content = handle_request(self, json.loads(body) if body else None)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = send_reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class FakeGitHub:
    def __init__(self, root):
        self.operations = load_operations()
        self.git_directory, self.clone_directory = root / "remote.git", root / "person"
        self.token, self.url, self.log_url = TOKEN, "", ""
        self.pulls, self.reviews, self.comments, self.check_runs, self.statuses = [], [], [], [], []
        self.permissions = {"writer": "write", "stranger": "read"}
        self.may_push, self.has_merge_queue, self.merge_state = True, False, "blocked"
        self.logs = {}
        self.requests = []  # the name of the operation, the body and the reply's status
        self.errors = []
        self.injected_replies = {name: deque() for name in _ROUTES}
        self.lost_replies = set()  # operations that take effect once, but are answered with 502
        self._ids = count(100)
        self._lock = threading.RLock()

    @contextmanager
    def serve(self):
        with serve_http(self._handle_request) as self.url, serve_http(self._send_log) as log_url:
            self.log_url = log_url
            yield self
        assert not self.errors

    def connect_project(self, directory):
        run_shell(
            f"""git init -q --bare -b main {self.git_directory}
            git remote add origin {self.url}/team/project.git
            git config url.{self.git_directory}.insteadOf {self.url}/team/project.git
            git push -qu origin main
            git clone -q {self.git_directory} {self.clone_directory}
            cd {self.clone_directory} && {GIT_IDENTITY_SCRIPT}""",
            directory,
        )

    def run_git(self, arguments):
        return run_shell(f"git {arguments}", self.git_directory)

    def push_changes(self, branch, script, message="Person"):
        """Commit the result of `script` to `branch` as a person, and return the commit."""
        with self._lock:
            return run_shell(
                f"""git fetch -q
                git checkout -q --detach origin/{branch} || git checkout -q --detach origin/main
                {script}
                git add -A; git commit -q --allow-empty -m '{message}'
                git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD""",
                self.clone_directory,
            ).split()[-1]

    def merge(self, number=1, method="squash"):
        with self._lock:
            pull = self.pulls[number - 1]
            head = self._get_head(pull)
            script = {
                "squash": f"git merge -q --squash {head}",
                "merge": f"git merge -q --no-ff --no-commit {head}",
                "rebase": f"git cherry-pick -n HEAD..{head}",
            }[method]
            commit = self.push_changes("main", script)
            self.run_git(f"update-ref refs/pull/{number}/head {head}")
            pull |= {"state": "closed", "merge_commit_sha": commit, "final_head": head}
            return commit

    def add_review(self, login, state, body="", comments=()):
        review = {"id": next(self._ids), "user": {"login": login}, "state": state, "body": body}
        with self._lock:
            self.reviews.append(review)
            for text in comments:
                comment = {"id": next(self._ids), "user": review["user"], "body": text}
                comment |= {"pull_request_review_id": review["id"], "path": "c", "line": 1}
                self.comments.append(comment)

    def set_check_run(self, name, conclusion, log="", app="github-actions"):
        run = {"id": next(self._ids), "name": name, "conclusion": conclusion, "app": {"slug": app}}
        run |= {"head_sha": self._get_head(self.pulls[-1]), "output": {"title": f"Title of {name}"}}
        run["status"] = "completed" if conclusion else "in_progress"
        self.logs[str(run["id"])] = log
        self.check_runs = [*(other for other in self.check_runs if other["name"] != name), run]

    def list_bodies(self, name):
        return [body for request_name, body, _ in self.requests if request_name == name]

    def _handle_request(self, request, body):
        try:
            with self._lock:
                return self._route_request(request, body)
        except Exception as error:
            self.errors.append((request.command, request.path, error))
            return 400, {}, b""

    def _route_request(self, request, body):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        ((name, operation, match),) = (
            (name, operation, match)
            for name, operation in self.operations.items()
            if operation.method == request.command
            and (match := operation.pattern.fullmatch(url.path.removeprefix("/api/v3")))
        )
        operation.validate_request(query, body)
        assert request.headers["X-GitHub-Api-Version"] == "2022-11-28"
        if request.headers["Authorization"] != f"Bearer {self.token}":
            reply = 401, {}, {"message": "Bad credentials"}
        elif self.injected_replies[name]:
            reply = self.injected_replies[name].popleft()
        else:
            status, value = getattr(self, f"_{name}")(body=body, **match.groupdict(), **query)
            headers = {"Location": f"{self.log_url}/{match['job_id']}"} if status == 302 else {}
            value = _select_page(value, query, self.url + url.path, headers)
            reply = status, headers, operation.complete_reply(status, value)
        if name in self.lost_replies:
            self.lost_replies.remove(name)
            reply = 502, {}, None
        status, headers, content = *reply[:2], json.dumps(reply[2]).encode()
        if status == 200:
            headers["ETag"] = f'W/"{hashlib.sha256(content).hexdigest()}"'
            if request.headers["If-None-Match"] == headers["ETag"]:
                status, headers, content = 304, {}, b""
        self.requests.append((name, body, status))
        return status, headers, content

    def _send_log(self, request, body):
        if "Authorization" in request.headers:
            self.errors.append("the token was sent to the server of the logs")
        return 200, {}, self.logs[request.path[1:]].encode()

    def _get_head(self, pull):
        return pull.get("final_head") or self.run_git(f"rev-parse refs/heads/{pull['branch']}")

    def _format_pull(self, pull, *, is_full=True):
        value = {key: pull.get(key) for key in ("number", "state", "title", "merge_commit_sha")}
        value["html_url"] = f"{self.url}/team/project/pull/{pull['number']}"
        value["merged_at"] = pull.get("merge_commit_sha") and "2027-01-01T00:00:00Z"
        value["head"] = {"ref": pull["branch"], "sha": self._get_head(pull)}
        value["base"] = {"ref": pull["base"]}
        if is_full:
            value |= {"merged": bool(value["merged_at"]), "mergeable_state": self.merge_state}
            value["mergeable"] = self.merge_state != "dirty"
        return value

    def _get_user(self, **_):
        return 200, {"login": "bot"}

    def _get_repository(self, **_):
        permissions = {"pull": True, "push": self.may_push}
        return 200, {"permissions": permissions, "allow_squash_merge": True}

    def _list_pulls(self, head, **_):
        pulls = (pull for pull in reversed(self.pulls) if f"team:{pull['branch']}" == head)
        return 200, [self._format_pull(pull, is_full=False) for pull in pulls]

    def _create_pull(self, body, **_):
        if any(pull["branch"] == body["head"] and pull["state"] == "open" for pull in self.pulls):
            return 422, {"message": "Validation Failed"}
        pull = body | {"number": len(self.pulls) + 1, "state": "open", "branch": body["head"]}
        self.pulls.append(pull)
        return 201, self._format_pull(pull)

    def _get_pull(self, pull_number, **_):
        return 200, self._format_pull(self.pulls[int(pull_number) - 1])

    def _list_reviews(self, **_):
        return 200, self.reviews

    def _list_comments(self, **_):
        return 200, self.comments

    def _merge_pull(self, pull_number, body, **_):
        """Like an administrator's request, it bypasses `merge_state`."""
        if self.has_merge_queue:
            return 405, {"message": "Changes must be made through the merge queue"}
        assert body["sha"] == self._get_head(self.pulls[int(pull_number) - 1])
        return 200, {"sha": self.merge(int(pull_number), body["merge_method"]), "merged": True}

    def _enqueue_pull(self, **_):
        return 202, {"status": "pending"}

    def _update_branch(self, pull_number, **_):
        branch = self.pulls[int(pull_number) - 1]["branch"]
        self.push_changes(branch, "git merge -q --no-commit origin/main")
        self.merge_state = "blocked"
        return 202, {}

    def _list_check_runs(self, ref, **_):
        return 200, {"check_runs": [run for run in self.check_runs if run["head_sha"] == ref]}

    def _get_status(self, **_):
        return 200, {"statuses": self.statuses}

    def _get_job_log(self, **_):
        return 302, None

    def _get_permission(self, username, **_):
        if username not in self.permissions:
            return 404, {"message": "Not Found"}
        return 200, {"permission": self.permissions[username]}


def _select_page(value, query, url, headers):
    """Return the requested page of `value`, and add the link to the next one to `headers`."""
    if isinstance(value, dict):
        return {key: _select_page(field, query, url, headers) for key, field in value.items()}
    if not isinstance(value, list):
        return value
    page, page_size = int(query.get("page", 1)), int(query.get("per_page", 30))
    if len(value) > page * page_size:
        headers["Link"] = f'<{url}?{urlencode(query | {"page": page + 1})}>; rel="next"'
    return value[(page - 1) * page_size : page * page_size]
