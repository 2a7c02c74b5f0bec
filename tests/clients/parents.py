"""Third-party MCP clients, configured as in docs/clients.md and scripted to call the daemon.

Each function in PARENTS takes the daemon and the tool `calls` to make. It returns `tools`, the
definitions that the client sent to its model by tool name, and `replies`, the tool results.
"""

import json
import subprocess
from functools import partial
from pathlib import Path

from tests.clients.model import serve_scripted_model

CLIENTS_DIRECTORY = Path(__file__).parent


def run_client(daemon, *argv, **variables):
    home = daemon.root / "parent-home"
    home.mkdir(exist_ok=True)
    node_modules = CLIENTS_DIRECTORY / "node_modules"
    path = f"{node_modules}/.node/bin:{node_modules}/.bin:/usr/bin:/bin"
    result = subprocess.run(
        argv,
        env={"PATH": path, "HOME": str(home), "HIVE_TOKEN": daemon.home.token, **variables},
        cwd=daemon.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_typescript_sdk(major_version, daemon, calls):
    script = CLIENTS_DIRECTORY / "reference.js"
    argv = ["node", script, major_version, f"{daemon.url}/mcp", json.dumps(calls)]
    report = json.loads(run_client(daemon, *argv))
    return report | {"tools": {tool["name"]: json.dumps(tool) for tool in report["tools"]}}


def run_codex(daemon, calls):
    """Codex's model calls MCP tools from JavaScript that it passes to the `exec` tool."""

    def build_reply(item):
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        ]

    def build_exec_reply(index, expression):
        code = f'// @exec: {{"yield_time_ms": 600000}}\ntext({expression})'
        call = {"name": "exec", "call_id": f"call-{index}", "input": code}
        return build_reply({"type": "custom_tool_call", **call})

    prefix = "mcp__hive__"
    expressions = [f"ALL_TOOLS.filter(tool => tool.name.startsWith('{prefix}'))"]
    for call in calls:
        result = f"await tools.{prefix}{call['name']}({json.dumps(call['arguments'])})"
        expressions.append(f"({result}).structuredContent")
    script = [build_exec_reply(index, expression) for index, expression in enumerate(expressions)]
    script.append(build_reply({"type": "message", "role": "assistant", "content": []}))

    run_client(
        daemon,
        "codex",
        "mcp",
        "add",
        "hive",
        f"--url={daemon.url}/mcp",
        "--bearer-token-env-var=HIVE_TOKEN",
    )
    with serve_scripted_model(script) as (url, requests):
        run_client(
            daemon,
            *("codex", "exec", "--skip-git-repo-check", "Delegate."),
            "--config=mcp_servers.hive.default_tools_approval_mode='approve'",
            "--config=model_provider='scripted'",
            f"--config=model_providers.scripted={{name='scripted', base_url='{url}'}}",
        )
    outputs = [item["output"] for item in requests[-1]["input"] if "output" in item]
    tools, *replies = (json.loads(output[-1]["text"]) for output in outputs)
    definitions = {tool["name"].removeprefix(prefix): tool["description"] for tool in tools}
    return {"tools": definitions, "replies": replies}


def run_gemini(daemon, calls):
    def build_reply(part):
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]

    prefix = "mcp_hive_"
    extra_arguments = {"wait_for_previous": True}  # Gemini CLI adds this to every tool
    script = [
        build_reply(
            {
                "functionCall": {
                    "name": prefix + call["name"],
                    "args": call["arguments"] | extra_arguments,
                }
            }
        )
        for call in calls
    ]
    script.append(build_reply({"text": "Finished."}))

    settings_path = daemon.root / "parent-home/.gemini/settings.json"
    settings_path.parent.mkdir(parents=True)
    settings_path.write_text(json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
    run_client(
        daemon,
        *("gemini", "mcp", "add", "--scope=user", "--transport=http", "--trust"),
        *("hive", f"{daemon.url}/mcp", "--header=Authorization: Bearer $HIVE_TOKEN"),
    )
    with serve_scripted_model(script) as (url, requests):
        run_client(
            daemon,
            # Without --model, Gemini CLI first sends a routing request to another model.
            *("gemini", "--skip-trust", "--model=gemini-2.5-pro", "--prompt=Delegate."),
            GEMINI_API_KEY="dummy-key-for-the-scripted-model",
            GOOGLE_GEMINI_BASE_URL=url,
        )
    definitions = {
        tool["name"].removeprefix(prefix): json.dumps(tool)
        for tool in requests[-1]["tools"][0]["functionDeclarations"]
        if tool["name"].startswith(prefix)
    }
    parts = [part for content in requests[-1]["contents"] for part in content["parts"]]
    outputs = [
        part["functionResponse"]["response"]["output"]
        for part in parts
        if "functionResponse" in part
    ]
    replies = [json.JSONDecoder().raw_decode(text, text.index("{"))[0] for text in outputs]
    return {"tools": definitions, "replies": replies}


PARENTS = {
    "typescript-1": partial(run_typescript_sdk, "1"),
    "typescript-2": partial(run_typescript_sdk, "2"),
    "codex": run_codex,
    "gemini": run_gemini,
}
