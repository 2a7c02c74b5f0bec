"""Every call in docs/recipes.md, with default settings."""

import json
import re
from pathlib import Path

import pytest

from hive_subagent.testing import Say, bash, goal_reached, need_help
from tests.support import REPOSITORY_ROOT

PAGE_TEXT = (REPOSITORY_ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"^## (.*?)\n.*?```text\n(.*?)```", PAGE_TEXT, re.DOTALL | re.MULTILINE))


@pytest.fixture
def shop_daemon(sandboxed_daemon):
    """A sandboxed daemon whose `folder` is the recipes' example repository, ~/shop."""
    daemon = sandboxed_daemon
    daemon.folder = daemon.user_home / "shop"
    daemon.folder.mkdir()
    daemon.run_shell("printf '#!/bin/sh\\n! grep -s broken *.txt' > check; chmod +x check")
    daemon.commit_files({"cache.txt": "the old cache"})
    return daemon


def run_recipe(daemon, title):
    """Make each tool call of the recipe `title`, and return the responses."""
    calls = (line.split(" ", 1) for line in RECIPES[title].splitlines())
    return [daemon.call(tool, **json.loads(arguments)) for tool, arguments in calls]


def script_file_write(daemon, prompt, name, text="fine"):
    return daemon.api.script(prompt, bash(f"echo {text} > {name}.txt"), goal_reached(prompt))


def test_each_recipe_has_a_test():
    source = Path(__file__).read_text()
    assert [f'run_recipe(shop_daemon, "{title}")' in source for title in RECIPES] == [True] * 2


def test_best_of_three(shop_daemon):
    shop_daemon.api.script("Study the cache", bash("cat cache.txt"), Say("I see."))
    scripts = [
        script_file_write(shop_daemon, f"{kind} cache", "cache", kind)
        for kind in ("LRU", "TTL", "disk")
    ]
    run_recipe(shop_daemon, "Best of three")
    assert ["the old cache" in script.requests[0].text for script in scripts] == [True] * 3
    assert (shop_daemon.folder / "cache.txt").read_text() == "TTL\n"
    branches = shop_daemon.run_git("branch", "--format=%(refname:short)").split()
    assert branches == ["hive/ttl", "main"]


def test_status_recovers_lost_context(shop_daemon):
    shop_daemon.run_subagent("port", need_help("Which port?"), prompt="Add a server.\n<port>")
    listing, continued_view = run_recipe(shop_daemon, "Picking up after losing context")
    (view,) = listing["subagents"]
    assert (view["task"], view["question"]) == ("Add a server.", "Which port?")
    assert continued_view["state"] == "done"
