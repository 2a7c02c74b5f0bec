"""Print Markdown tables of timings. The model is scripted, so they measure only overhead."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

import psutil

from hive_subagent.claude.program import get_bundled_claude_path
from scripts.benchmarks import (
    backlog,
    comparison,
    features,
    groups,
    large_repository,
    overhead,
    request_size,
    scheduling,
    worktrees,
)
from scripts.benchmarks.harness import open_rig


def print_machine(_options):
    with open_rig() as rig:
        claude_version = rig.run_command([get_bundled_claude_path(), "--version"]).stdout.split()[0]
    memory_gib = psutil.virtual_memory().total / 2**30
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB,",
        f"Python {platform.python_version()}, `claude` {claude_version},",
        f"load {os.getloadavg()[0]:.1f} beforehand.",
    )


DEFAULT_TABLES = {  # those of docs/speed.md
    "machine": print_machine,
    "backlog": backlog.print_target_table,
    "variants": backlog.print_variant_table,
    "versus": comparison.print_peer_table,
    "groups": groups.print_table,
    "scheduling": scheduling.print_table,
    "alone": overhead.print_table,
}
TABLES = DEFAULT_TABLES | {
    "branches": worktrees.print_table,
    "features": features.print_table,
    "large": large_repository.print_table,
    "tokens": request_size.print_table,
    "regression": comparison.print_regression_table,
}


def parse_options():
    parser = argparse.ArgumentParser(
        "bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_option = parser.add_argument
    add_option("tables", nargs="*", choices=TABLES, default=[*DEFAULT_TABLES], help="to print")
    add_option("--rounds", type=int, default=3, help="samples per median of a slow operation")
    add_option("--tasks", type=int, default=12, help="tasks in a backlog")
    add_option("--check-s", type=float, default=3, help="duration of a backlog's check")
    add_option("--scale", type=int, default=10, help="ratio of the large size to the usual one")
    add_option("--baseline", type=Path, help="for `regression`: another checkout")
    add_option("--npm-project", type=Path, help="for `branches`: a checkout with node_modules")
    options = parser.parse_args()
    has_baseline = options.baseline and (options.baseline / "hive_subagent").is_dir()
    if "regression" in options.tables and not has_baseline:
        parser.error("regression needs --baseline, the directory of another checkout")
    return options


def main():
    options = parse_options()
    for index, name in enumerate(options.tables):
        if index:
            print()
        started_at = time.monotonic()
        TABLES[name](options)
        print(f"[{name}: {time.monotonic() - started_at:.0f} s]", file=sys.stderr)


if __name__ == "__main__":
    main()
