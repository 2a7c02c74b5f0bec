"""Time the dashboard on long lists, large groups, a large diff and the merge queue.

Run it as `python -m scripts.benchmarks.dashboard`.

Each step ends when its frame has been rendered. The results are medians in milliseconds: the wall
time, then the CPU time of the page's main thread, which depends less on the machine's load.
"""

import os
import tempfile
from pathlib import Path
from statistics import median

from hive_subagent.testing import ScriptedAPI, bash, goal_reached, write_file
from hive_subagent.testing.history import seed_journal
from tests.dashboard.browser import Tab, launch_chromium
from tests.dashboard.seeding import seed_subagent
from tests.support import DaemonRig

ROUND_COUNT = 3
HELPERS_SCRIPT = """
const byId = id => document.getElementById(id);
const query = selector => document.querySelector(selector);
const waitForFrame = () =>
    new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)));
const waitUntil = async condition => {
    while (!condition()) await new Promise(resolve => setTimeout(resolve, 5));
    await waitForFrame();
    return performance.now();
};
const waitForList = () => waitUntil(() => byId("totals")?.textContent.includes(" by "));
const createStep = (action, condition = () => true) => async () => {
    const startedAt = performance.now();
    action();
    return await waitUntil(condition) - startedAt;
};
"""
LIST_STEPS = """
const firstRowsAt = waitUntil(() => query(".row"));
const allLoadedAt = waitForList();
let row;
window.steps = {
    "first rows": () => firstRowsAt,
    "all loaded": () => allLoadedAt,
    // From the DELETE request until the resulting event has removed the row.
    update: createStep(() => {
        row = byId("rows").children[1];
        const headers = {authorization: `Bearer ${sessionStorage.token}`};
        fetch(`api/subagents/${row.dataset.name}`, {method: "DELETE", headers});
    }, () => !row.isConnected),
    scroll: createStep(() => byId("list").scrollBy(0, 2000)),
    filter: createStep(() => {
        byId("filter").value = "job-5";
        byId("filter").dispatchEvent(new Event("input", {bubbles: true}));
    }),
};
"""
DIFF_STEPS = """
const countFiles = () => document.querySelectorAll(".file").length;
window.steps = {
    "(page loaded)": () => waitUntil(() => query(".log li")),
    "first files": createStep(() => query("[data-tab=changes]").click(), countFiles),
    "the others": createStep(() => {}, () => countFiles() === 200),
    scroll: createStep(() => query(".changes").scrollBy(0, 2000)),
    "to the end": createStep(() => query(".file:last-child").scrollIntoView()),
    "comment form": createStep(() => query(".file:last-child .added button").click()),
};
"""
GROUP_STEPS = """
const reportAt = waitUntil(() => query(".section-counts b"));
window.steps = {
    report: () => reportAt,
    "(list loaded)": waitForList,
    graph: createStep(() => query("[data-pane=graph]").click(), () => query(".node")),
    scroll: createStep(() => query(".summary-body").scrollBy(0, 500)),
};
"""
QUEUE_STEPS = """
window.steps = {
    "(list loaded)": waitForList,
    queue: createStep(() => byId("open-queue").click(), () => query(".queues li")),
};
"""
# 200 files of Python, in each of which a subagent changes 10 lines and adds 5.
SOURCE_FILES = {
    f"pkg/module_{file}.py": "".join(
        f'def step_{line}(order, rate=0.{file}):  # of {file}\n    return order["a"] * rate\n'
        for line in range(10)
    )
    for file in range(200)
}
EDIT_COMMAND = (
    """sed -i 's/return/return 1 +/' pkg/*; for f in pkg/*; do seq -f 'X = %g' 5 >> $f; done"""
)


def measure_steps(browser, daemon, steps):
    tab = Tab(browser, daemon)
    tab.page.add_init_script(HELPERS_SCRIPT + steps)
    cdp_session = tab.context.new_cdp_session(tab.page)
    cdp_session.send("Performance.enable", {"timeDomain": "threadTicks"})
    tab.open_dashboard(daemon.home.token)
    durations, previous_cpu_ms = {}, 0
    for step in tab.page.evaluate("Object.keys(steps)"):
        wall_ms = tab.page.evaluate("step => steps[step]()", step)
        entries = cdp_session.send("Performance.getMetrics")["metrics"]
        metrics = {entry["name"]: entry["value"] for entry in entries}
        total_cpu_ms = metrics["TaskDuration"] * 1000
        durations[step] = wall_ms, total_cpu_ms - previous_cpu_ms
        previous_cpu_ms = 0 if step == "first rows" else total_cpu_ms  # both include the page load
    tab.context.close()
    return durations


def print_medians(title, browser, daemon, steps):
    samples = [measure_steps(browser, daemon, steps) for _ in range(ROUND_COUNT)]
    print(f"{title} (load average {os.getloadavg()[0]:.1f})")
    for step in samples[0]:
        wall_ms, cpu_ms = map(median, zip(*(sample[step] for sample in samples), strict=True))
        print(f"  {step:<14} {wall_ms:6.0f} {cpu_ms:6.0f}", flush=True)


def measure_group(browser, api, count):
    """Time the report and the graph of `count` tasks in five layers."""
    layer_size = count // 5
    with tempfile.TemporaryDirectory() as root, DaemonRig(Path(root), api) as daemon:
        for index in range(count):
            sources = {index - layer_size, (index - layer_size) // 4 * 4}
            after = [f"task-{source}" for source in sources if source >= 0]
            seed_subagent(daemon, f"task-{index}", group="night", after=after)
        print_medians(f"a group of {count}", browser, daemon.serve(), GROUP_STEPS)


def measure_queue(browser, api, count):
    """Time the merge queue's screen while `verify` holds `count` branches in the queue."""
    with tempfile.TemporaryDirectory() as root, DaemonRig(Path(root), api) as daemon:
        gate = Path(root, "gate")
        verify = f"while [ -e {gate} ]; do sleep 1; done"
        daemon.serve(sandbox="external").commit_files({"base": ""})
        names = [f"of{count}-{index}" for index in range(count)]
        for name in names:
            steps = write_file(name, "new"), goal_reached("Added it.")
            daemon.start_subagent(name, *steps, worktree=True, verify=verify)
        for name in names:
            daemon.wait_until_settled(name)
        daemon.commit_files({"later": ""})
        gate.touch()
        daemon.call("merge", names=names)
        print_medians(f"a queue of {count}", browser, daemon, QUEUE_STEPS)


def main():
    with ScriptedAPI() as api, launch_chromium() as browser:
        for count in (100, 1000, 10_000):
            with tempfile.TemporaryDirectory() as root, DaemonRig(Path(root), api) as daemon:
                seed_journal(daemon, count)
                print_medians(f"{count} subagents", browser, daemon.serve(), LIST_STEPS)
        for count in (100, 1000):
            measure_group(browser, api, count)
        with tempfile.TemporaryDirectory() as root, DaemonRig(Path(root), api) as daemon:
            daemon.serve(sandbox="external").commit_files(SOURCE_FILES)
            changes = daemon.run_subagent("a", bash(EDIT_COMMAND), worktree=True)["changes"]
            line_count = changes["insertions"] + changes["deletions"]
            print_medians(
                f"{line_count} lines in {changes['files']} files", browser, daemon, DIFF_STEPS
            )
        for count in (5, 50):
            measure_queue(browser, api, count)


if __name__ == "__main__":
    main()
