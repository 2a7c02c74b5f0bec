"""The same workloads, implemented with this daemon, with bare `claude` and with the peers."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hive_subagent.claude import launch, prestart
from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.transitions import create_subagent
from scripts.benchmarks.clients import JsonLinesProcess, connect_to_daemon
from scripts.benchmarks.harness import generate_name

CONCURRENCY = 8  # the default of max_running
REPOSITORY_ROOT = Path(__file__).parents[2]
AGENT_DISPATCH_EXECUTABLE = REPOSITORY_ROOT / ".venv-peer/bin/agent-dispatch"
MARSHAL_EXECUTABLE = REPOSITORY_ROOT / ".venv-marshal/bin/marshal"


class HiveSubagent:
    """This daemon, which the constructor starts with `settings`."""

    def __init__(self, rig, **settings):
        self.rig = rig.serve(**settings)
        self.client = connect_to_daemon(rig)
        self.subagent_names = []

    def run_task(self):
        self.run_tasks(1)

    def run_blocking_task(self):
        assert self._start_subagent(wait_s=60)["result"] == "ok"

    def run_tasks(self, count):
        names = [self._start_subagent()["name"] for _ in range(count)]
        response = self.client.call_tool("wait", names=names, until="all")
        assert [view["result"] for view in response["settled"]] == ["ok"] * count

    def run_follow_up(self):
        assert self._continue_subagent(goal="")["state"] == "done"

    def run_ten_turns(self):
        assert self._continue_subagent(goal="g", max_turns=10)["turn"] == 10

    def check_status(self):
        assert self.client.call_tool("status", name=self.subagent_names[-1])["name"]

    def list_tools(self):
        return self.client.send_rpc("tools/list")["tools"]

    def reset_state(self):
        while self.subagent_names:
            self.client.call_tool("remove", name=self.subagent_names.pop())

    def _start_subagent(self, **options):
        self.subagent_names.append(name := generate_name())
        return self.client.call_tool(
            "start", name=name, prompt="hi", dir=self.rig.folder, **options
        )

    def _continue_subagent(self, **options):
        name = self.subagent_names[-1]
        return self.client.call_tool("continue", name=name, prompt="more", wait_s=60, **options)


class BareClaude:
    """The lower bound: `claude` with the daemon's flags, sandbox and MCP server, but no daemon."""

    def __init__(self, rig, mcp_url):
        self._rig = rig
        self._active_processes = []
        self._prestarted_process = None
        self._mcp_servers = {
            "hive": {"type": "http", "url": f"{mcp_url}/signal/mcp/x", "alwaysLoad": True}
        }

    def run_task(self):
        claude, self._prestarted_process = self._prestarted_process, None
        _send_control_request(claude, "claim_session", cwd=str(self._rig.folder))
        self._run_first_turn(claude)
        self._active_processes.append(claude)

    run_blocking_task = run_task

    def run_tasks(self, count):
        def run_in_new_process(index):
            claude = self._spawn_claude()
            self._run_first_turn(claude)
            # As with the daemon, the exit of the last batch of processes is not timed.
            if index >= count - CONCURRENCY:
                self._active_processes.append(claude)
            else:
                claude.close()

        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(run_in_new_process, range(count)))

    def run_follow_up(self):
        _run_turn(self._active_processes[-1])

    def run_ten_turns(self):
        for _ in range(10):
            self.run_follow_up()

    def reset_state(self):
        while self._active_processes:
            self._active_processes.pop().close()
        self._prestarted_process = self._prestarted_process or self._spawn_claude("--await-claim")

    def close(self):
        self.reset_state()
        self._prestarted_process.close()

    def _spawn_claude(self, *flags):
        rig, options = self._rig, SubagentOptions()
        agent = create_subagent("bare", "", WorkLocation("", "", "on"), options, 0)
        policy = SandboxPolicy(rig.folder, options, "on")
        argv = [
            get_bundled_claude_path(),
            "--setting-sources=user",
            f"--settings={json.dumps(prestart.build_prestart_settings(policy))}",
            *launch.build_common_flags(agent, policy),
            *flags,
        ]
        return JsonLinesProcess(argv, rig.env | launch.LAUNCH_VARIABLES, rig.folder)

    def _run_first_turn(self, claude):
        _send_control_request(claude, "mcp_set_servers", servers=self._mcp_servers)
        _run_turn(claude)


def _run_turn(claude):
    message = {"role": "user", "content": "hi"}
    claude.send_message(type="user", client_composed=True, message=message)
    assert claude.read_until("type", "result")["result"] == "ok"


def _send_control_request(claude, subtype, **fields):
    request = {"subtype": subtype, **fields}
    claude.send_message(type="control_request", request_id=subtype, request=request)


class StdioPeer:
    """An MCP server on stdio. A wrapper gives its `claude` the rig's environment and no stdin."""

    def __init__(self, rig, argv, env):
        wrapper_path = rig.root / "bin/claude"
        wrapper_path.parent.mkdir()
        exports = shlex.join(f"{name}={value}" for name, value in rig.env.items() if name != "PATH")
        wrapper_path.write_text(
            f'#!/bin/sh\nexport {exports}\nexec {get_bundled_claude_path()} "$@" </dev/null\n'
        )
        wrapper_path.chmod(0o755)
        self.rig = rig
        self.env = rig.env | env | {"PATH": f"{wrapper_path.parent}:{rig.env['PATH']}"}
        self._server = JsonLinesProcess(argv, self.env, rig.folder)
        client_info = {"name": "bench", "version": "1"}
        self.send_rpc(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client_info
        )
        self._server.send_message(jsonrpc="2.0", method="notifications/initialized")

    def send_rpc(self, method, **params):
        self._server.send_message(jsonrpc="2.0", id=1, method=method, params=params)
        return self._server.read_until("id", 1)["result"]

    def call_tool(self, tool, **arguments):
        result = self.send_rpc("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return json.loads(result["content"][0]["text"])

    def close(self):
        self._server.close()


class MarshalAgents(StdioPeer):
    """marshal-agents, which has no sandbox and by default runs no verification command."""

    def __init__(self, rig, **settings):
        config_path = rig.root / "fleet.config.yaml"
        settings["clients"] = {"claude": {"backend": "claude-code"}}
        config_path.write_text(json.dumps(settings))
        env = {"MARSHAL_REPO": str(rig.folder), "MARSHAL_CONFIG": str(config_path)}
        super().__init__(rig, [MARSHAL_EXECUTABLE, "mcp"], env)

    def run_and_merge_task(self, prompt):
        self.merge_run(self.call_tool("run_agent", goal=prompt, client="claude"))

    def merge_run(self, run):
        result = self.call_tool("integrate", run_id=run["run_id"], message="Add a file")
        assert result["status"] == "merged", result


class AgentDispatch(StdioPeer):
    """agent-dispatch, with its cache disabled and the same concurrency as this daemon."""

    def __init__(self, rig):
        config_path = rig.root / "agents.yaml"
        settings = {"max_concurrency": CONCURRENCY, "cache": {"enabled": False}}
        agents = {"a": {"directory": str(rig.folder), "permission_mode": "acceptEdits"}}
        config_path.write_text(json.dumps({"agents": agents, "settings": settings}))
        env = {"AGENT_DISPATCH_CONFIG": str(config_path)}
        super().__init__(rig, [AGENT_DISPATCH_EXECUTABLE, "serve"], env)
        self.job_id = self._session_id = None

    def run_task(self):
        self.job_id = self.call_tool("dispatch_async", agent="a", task="hi")["job_id"]
        result = self.call_tool("dispatch_wait", job_id=self.job_id)["result"]
        assert result["result"] == "ok"
        self._session_id = result["session_id"]

    def run_blocking_task(self):
        assert self.call_tool("dispatch", agent="a", task="hi")["result"] == "ok"

    def run_tasks(self, count):
        tasks = [{"agent": "a", "task": f"hi {index}"} for index in range(count)]
        results = self.call_tool("dispatch_parallel", dispatches=json.dumps(tasks))
        assert [result["result"] for result in results] == ["ok"] * count

    def run_follow_up(self):
        arguments = {"agent": "a", "task": "more", "session_id": self._session_id}
        assert self.call_tool("dispatch_session", **arguments)["result"] == "ok"

    def run_ten_turns(self):
        for _ in range(10):
            self.run_follow_up()

    def check_status(self):
        assert self.call_tool("dispatch_status", job_id=self.job_id)["status"] == "done"

    def list_tools(self):
        return self.send_rpc("tools/list")["tools"]

    def reset_state(self):
        """Do nothing, since agent-dispatch keeps no process after a task."""
