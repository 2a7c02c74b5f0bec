"""Each failure is reported with its cause, and only transient errors are retried."""

import shutil
import time

import pytest

from hive_subagent.testing import Fail, Say, Stall, bash, wait_until

NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
TOO_LONG = "prompt is too long: 300000 tokens > 200000 maximum"
NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0"}


@pytest.mark.parametrize(
    ("step", "env", "cause", "hint"),
    [
        (Fail(401, "authentication_error"), {"CLAUDE_CODE_MAX_RETRIES": "10"}, "auth", "log in"),
        (Say("unreached"), {"ANTHROPIC_API_KEY": ""}, "auth", "log in"),
        (Fail(400, "invalid_request_error", NO_CREDIT), {}, "billing", "add credit"),
        (Fail(404, "not_found_error", "model: x"), {}, "model", "a model"),
        (Fail(400, "invalid_request_error", TOO_LONG), {}, "context", "less to read"),
        (Say("cut", "model_context_window_exceeded"), {}, "context", "less to read"),
        (Say("no", "refusal"), {}, "refusal", "in other words"),
        (Fail(400, "invalid_request_error"), {}, "api", "continue"),
    ],
)
def test_permanent_error_fails_without_retry_or_extra_turn(daemon, step, env, cause, hint):
    script = daemon.start_subagent("a", then=step, goal="g", env=env)
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["cause"], view["turn"]) == ("failed", cause, 1)
    assert hint in view["summary"]
    assert "result" not in view
    assert "backing_off" not in [entry.get("state") for entry in daemon.read_log("a")]
    assert cause != "auth" or len(script.requests) < 10  # `claude` would retry for minutes


@pytest.mark.parametrize(
    ("step", "cause"),
    [(Fail(429, "rate_limit_error"), "rate_limit"), (Fail(529, "overloaded_error"), "api")],
)
def test_transient_error_is_retried_up_to_max_retries(rig, step, cause):
    daemon = rig.serve(sandbox="off", retry_s=0.01, max_retries=2)
    view = daemon.run_subagent("a", then=step, env=NO_RETRIES)
    assert (view["state"], view["cause"]) == ("failed", cause)
    assert [entry.get("state") for entry in daemon.read_log("a")].count("backing_off") == 2
    view = daemon.run_subagent("b", step, Say("Recovered."), env=NO_RETRIES)
    assert (view["state"], view["result"], view["turn"]) == ("done", "Recovered.", 1)
    assert daemon.api.requests[-1].text.count("<b>") == 1


@pytest.mark.parametrize("status", [429, 529])
def test_transient_error_after_a_mid_turn_message_is_retried(rig, status):
    daemon = rig.serve(sandbox="external", retry_s=0.01)
    daemon.start_subagent(
        "a", stall := Stall(bash("true")), Fail(status), Say("Recovered."), env=NO_RETRIES
    )
    assert stall.reached.wait(30)
    daemon.call("continue", name="a", prompt="and the docs")
    stall.release()
    assert daemon.wait_until_settled("a")["result"] == "Recovered."
    assert daemon.api.requests[-1].text.count("and the docs") == 1


def build_usage_limit_error(reset_at):
    headers = {"status": "rejected", "representative-claim": "five_hour", "reset": str(reset_at)}
    return Fail(
        429,
        "rate_limit_error",
        headers={f"anthropic-ratelimit-unified-{name}": value for name, value in headers.items()},
    )


def test_usage_limit_backs_off_until_reset_and_releases_slot(rig):
    daemon, reset_at = rig.serve(sandbox="off", max_running=1), int(time.time()) + 7 * 3600
    login_env = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
    daemon.start_subagent("a", then=build_usage_limit_error(reset_at), env=login_env)
    view = daemon.wait_for_state("a", "backing_off")
    assert view["retry_at"] == time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(reset_at))
    assert view["retry_at"] in view["summary"]
    daemon.start_subagent("same-account", env=login_env)
    assert daemon.run_subagent("other-account")["state"] == "done"
    assert view["retry_at"] in daemon.get_status("same-account")["activity"]
    assert daemon.call("interrupt", name="a")["state"] == "interrupted"
    assert daemon.wait_until_settled("same-account")["state"] == "done"


def test_usage_limit_backs_off_under_the_retry_watchdog(daemon):
    reset_at = int(time.time()) + 3600
    env = {
        "ANTHROPIC_API_KEY": "",
        "CLAUDE_CODE_OAUTH_TOKEN": "dummy",
        "CLAUDE_CODE_RETRY_WATCHDOG": "1",
    }
    daemon.start_subagent("a", then=build_usage_limit_error(reset_at), env=env)
    view = daemon.wait_for_state("a", "backing_off")
    assert view["retry_at"] == time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(reset_at))
    wait_until(lambda: not daemon.list_subagent_processes())


def test_first_401_is_retried_after_another_error(daemon):
    steps = Fail(529, "overloaded_error"), Fail(401, "authentication_error"), Say("Recovered.")
    view = daemon.run_subagent("a", *steps, env={"CLAUDE_CODE_MAX_RETRIES": "5"})
    assert (view["state"], view["result"]) == ("done", "Recovered.")


@pytest.mark.parametrize("has_standby", [False, True])
def test_malformed_proxy_variable_fails_the_launch(rig, has_standby):
    rig.env["HTTPS_PROXY"] = "not a url"
    view = rig.serve(sandbox="external", spare=has_standby).run_subagent("a")
    assert (view["state"], view["cause"]) == ("failed", "launch")
    assert "Invalid proxy URL in HTTPS_PROXY" in view["summary"]


def test_rate_limit_text_in_an_answer_is_not_an_error(daemon):
    assert daemon.run_subagent("a", Say("API Error: 429 rate limit exceeded"))["state"] == "done"


def test_prompt_blocked_by_a_hook_fails_the_run(daemon):
    blocking_hook = {"type": "command", "command": "echo not on Fridays >&2; exit 2"}
    daemon.write_user_settings(hooks={"UserPromptSubmit": [{"hooks": [blocking_hook]}]})
    view = daemon.run_subagent("a")
    assert (view["state"], view["cause"]) == ("failed", "launch")
    assert "not on Fridays" in view["summary"]
    daemon.write_user_settings()
    assert daemon.continue_subagent("a", "again")["state"] == "done"


def test_missing_transcript_fails_as_expired(rig):
    daemon = rig.serve(sandbox="off", linger_s=0)
    view = daemon.run_subagent("a")
    wait_until(lambda: not daemon.list_subagent_processes())
    daemon.get_transcript_path(view).unlink()
    view = daemon.continue_subagent("a", "more")
    assert (view["state"], view["cause"]) == ("failed", "expired")
    assert len(daemon.api.requests) == 1


@pytest.mark.parametrize("stop_method", ["crash", "interrupt"])
def test_kill_before_transcript_is_written_does_not_expire_session(rig, stop_method):
    daemon = rig.serve(sandbox="external", retry_s=0.01)
    daemon.start_subagent("a", bash("sleep 6021"))
    wait_until(lambda: daemon.find_processes("6021"))
    (claude,) = daemon.list_claude_processes()
    claude.suspend()
    for transcript in daemon.user_home.glob(".claude/projects/*/*.jsonl"):
        transcript.unlink()
    if stop_method == "crash":
        claude.kill()
    else:
        daemon.call("interrupt", name="a", force=True)
        daemon.call("continue", name="a", prompt="go on")
    assert daemon.wait_until_settled("a")["state"] == "done"
    assert daemon.api.requests[-1].text.count("<a>") == 1


@pytest.mark.parametrize(
    "settings",
    [{"permissions": {"allow": None}}, {"sandbox": True}, {"permissions": {"allow": [5]}}],
)
def test_malformed_user_settings_are_ignored(sandboxed_daemon, settings):
    sandboxed_daemon.write_user_settings(**settings)
    assert sandboxed_daemon.collect_tool_results(bash("echo fine"))[0].startswith("fine")


def test_missing_working_directory_is_named_in_the_error(daemon):
    (daemon.folder / "sub").mkdir()
    daemon.run_subagent("a", dir=daemon.folder / "sub")
    shutil.rmtree(daemon.folder / "sub")
    view = daemon.continue_subagent("a", "more")
    assert view["cause"] == "launch"
    assert f"its directory {daemon.folder}/sub is gone" in view["summary"]


def test_missing_executable_is_reported_and_message_is_kept(rig):
    link = rig.root / "claude"
    link.symlink_to(program := rig.env["HIVE_SUBAGENT_CLAUDE"])
    daemon = rig.serve(sandbox="off", claude=link, linger_s=0)
    daemon.run_subagent("a")
    wait_until(lambda: not daemon.list_subagent_processes())
    link.unlink()
    assert "there is no claude program" in daemon.continue_subagent("a", "kept")["summary"]
    error = daemon.expect_tool_error("start", name="b", prompt="p", dir=daemon.folder)
    assert error.startswith("unavailable: there is no claude program")
    link.symlink_to(program)
    assert daemon.continue_subagent("a", "again")["state"] == "done"
    assert "<kept>\n\n<again>" in daemon.api.requests[-1].text


def test_cost_matches_api_replies_across_process_restarts(rig):
    daemon = rig.serve(sandbox="external", linger_s=0, retry_s=0.01)
    reply_usd = daemon.run_subagent("a")["cost_usd"]
    wait_until(lambda: not daemon.list_subagent_processes())
    daemon.continue_subagent("a", "resumed", bash("true"))
    daemon.add_script("killed", bash("true"), bash("sleep 6011"))
    daemon.call("continue", name="a", prompt="<killed>")
    wait_until(
        lambda: (
            daemon.find_processes("6011") and daemon.get_status("a")["cost_usd"] > 4.5 * reply_usd
        )
    )
    daemon.list_claude_processes()[0].kill()
    daemon.wait_until_settled("a")
    view = daemon.continue_subagent("a", "last")
    assert daemon.api.reply_count == 7
    assert view["cost_usd"] == pytest.approx(7 * reply_usd)


def test_unknown_output_on_stdout_and_stderr_is_ignored(rig):
    rig.install_fake_claude("""
read_prompt()
print("Welcome!\\n\\n[1]", flush=True)
emit(type="unknown")
sys.stderr.write("x" * 1_000_000)
emit(type="result", subtype="success", is_error=False, result="fine")
""")
    view = rig.serve(sandbox="off").run_subagent("a")
    assert (view["state"], view["result"]) == ("done", "fine")


@pytest.mark.parametrize(
    "grandchild", ["", "subprocess.Popen(['sleep', '6012'], start_new_session=True)"]
)
def test_exit_without_result_is_a_crash(rig, grandchild):
    rig.install_fake_claude(f"{grandchild}\nsys.stderr.write('x' * 9999 + 'final error')")
    view = rig.serve(sandbox="off", retry_s=0.1).run_subagent("a")
    assert (view["state"], view["cause"]) == ("failed", "crash")
    assert "final error" in view["summary"]
    assert not rig.list_subagent_processes()


def test_unresponsive_process_does_not_block_requests_and_is_killed(rig):
    rig.install_fake_claude(
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nopen('started', 'w')\ntime.sleep(600)"
    )
    daemon = rig.serve(sandbox="off")
    daemon.start_subagent("a", prompt="x" * 1_000_000)
    wait_until((daemon.folder / "started").exists)
    assert daemon.get_status("a")["state"] == "running"
    assert daemon.call("interrupt", name="a")["state"] == "interrupted"
    assert not daemon.list_subagent_processes()


PING_RESPONDER = """
read_prompt()
for frame in map(json.loads, sys.stdin):
    reply = {"subtype": "success", "request_id": frame.get("request_id")}
    emit(type="control_response", response=reply)
"""


@pytest.mark.parametrize("body", ["time.sleep(600)", PING_RESPONDER], ids=["hung", "idle"])
def test_silent_process_is_reported_as_stalled(rig, body):
    rig.install_fake_claude(body)
    view = rig.serve(sandbox="off", stall_s=0.2).run_subagent("a")
    assert (view["state"], view["cause"]) == ("failed", "stall")


def test_long_command_and_slow_api_are_not_stalls(rig):
    # Each takes five times stall_s, which corresponds to minutes with the default.
    daemon = rig.serve(sandbox="external", stall_s=2)
    daemon.start_subagent("command", bash("python3 -c 'import time; time.sleep(10)'"))
    daemon.start_subagent("api", Stall(seconds=10))
    states = [daemon.wait_until_settled(name)["state"] for name in ("command", "api")]
    assert states == ["done", "done"]
