"""The size of a subagent's first API request, and of the prefix shared with a second subagent's."""

import json
from contextlib import closing
from os.path import commonprefix

from scripts.benchmarks.harness import open_rig, print_header, print_row
from scripts.benchmarks.implementations import AgentDispatch

_PROMPT_CACHE_ORDER = ("tools", "system", "messages")


def print_table(_options):
    print_header("first request", "total", "tools", "system prompt", "shared with a sibling's")
    with open_rig(record_requests=True) as rig, closing(AgentDispatch(rig)) as peer:
        rig.commit_files({"a": "a"})
        for name in "ab":
            peer.call_tool("dispatch", agent="a", task=f"Task {name}.")
        print_request_sizes("peer, both in one directory", rig)
    with open_rig(record_requests=True) as rig:
        rig.commit_files({"a": "a"})
        rig.serve()
        options = {"dir": rig.folder, "worktree": True, "wait_s": 60}
        for name in "ab":
            rig.call("start", name=name, prompt=f"Task {name}.", **options)
        print_request_sizes("ours, each in a worktree", rig)


def print_request_sizes(label, rig):
    first_parts, second_parts = (
        [json.dumps(request.body[key]) for key in _PROMPT_CACHE_ORDER]
        for request in rig.api.requests
    )
    shared_prefix = commonprefix(["".join(first_parts), "".join(second_parts)])  # noqa: RUF071
    texts = "".join(first_parts), *first_parts[:2], shared_prefix
    print_row(label, *(f"{len(text) / 1000:.1f} KB" for text in texts))
