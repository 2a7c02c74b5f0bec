from hive_subagent.testing import Stall
from tests.cli.support import get_stdout, run_json_command


def test_start_cost_interrupt_and_wait_support_groups(daemon):
    flags = "--group", "g", "--group-budget-usd", "5", "--wait"
    get_stdout(daemon.run_cli("start", "a", "Fix it.", *flags))
    daemon.start_subagent("b", Stall(), group="g")
    assert "of the budget is left" in get_stdout(daemon.run_cli("status", "--group", "g"))
    cost_output = " ".join(get_stdout(daemon.run_cli("cost")).split())
    assert "g: $0.01 of $5.00, 2 subagents" in cost_output
    assert "of $100.00" in cost_output
    views = run_json_command(daemon, "interrupt", "--group", "g")["settled"]
    assert [view["state"] for view in views] == ["done", "interrupted"]
    result = run_json_command(daemon, "wait", "--group", "g", "--until", "all", code=1)
    assert len(result["settled"]) == 2
    assert daemon.run_cli("wait").returncode == daemon.run_cli("interrupt").returncode == 2
