"""The parts of a manifest or a Makefile that belong to the check, and those that do not."""

import json
import re
import tomllib
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import tomli_w

_DEPENDENCY_KEY_PATTERN = re.compile(r".*dependencies|dependency-groups|require(-dev)?", re.I)
_DEPENDENCY_BLOCK_PATTERN = re.compile(
    r"<dependencies>.*?</dependencies>|^dependencies \{.*?^\}", re.DOTALL | re.MULTILINE
)
_MAKEFILE_NAME_PATTERN = re.compile(r"(GNUm|M|m)akefile")
_MAKE_RULE_PATTERN = re.compile(r"(?m)^([^\s#:=][^:=\n]*)::?(?!=)(.*)\n((?:\t.*\n?|\n)*)")
_PARSE_ERRORS = (ValueError, TypeError, AttributeError, RecursionError)


def apply_new_dependencies(path: str, old_text: str, new_text: str) -> str:
    """Return the manifest `old_text` with the dependencies of `new_text`, which the work needs.

    Return `new_text` itself if nothing else differs, and `old_text` if the dependencies are equal.
    """
    name = PurePosixPath(path).name
    if not name.endswith((".json", ".toml")):
        new_blocks = iter(_DEPENDENCY_BLOCK_PATTERN.findall(new_text))
        return _DEPENDENCY_BLOCK_PATTERN.sub(lambda match: next(new_blocks, match[0]), old_text)
    load: Any = json.loads if name.endswith(".json") else tomllib.loads
    with suppress(*_PARSE_ERRORS):
        old, new = (load(text.removeprefix("\ufeff")) for text in (old_text, new_text))
        if (merged := _merge_tables(old, new)) == new:
            return new_text
        if merged != old:
            return json.dumps(merged, indent=2) if load is json.loads else tomli_w.dumps(merged)
    return old_text


def _merge_tables(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = {}
    for key in old | new:
        old_value, new_value = old.get(key, {}), new.get(key, {})
        if _DEPENDENCY_KEY_PATTERN.fullmatch(key):
            if key in new:
                merged[key] = new_value
        elif isinstance(old_value, dict) and isinstance(new_value, dict):
            if (table := _merge_tables(old_value, new_value)) or old.get(key) == {}:
                merged[key] = table
        elif key in old:
            merged[key] = old_value
    return merged


def has_recipes(path: str, words: Collection[str]) -> bool:
    """Return whether a command with `words` may run recipes of a Makefile or a package.json."""
    name = PurePosixPath(path).name
    if _MAKEFILE_NAME_PATTERN.fullmatch(name):
        return "make" in words or "gmake" in words
    return any(runner in words for runner in ("npm", "pnpm", "yarn", "bun", "--run"))


def list_recipe_lines(path: str, text: str, words: Collection[str]) -> list[str]:
    """Return the lines that a command with `words` runs from a Makefile or a package.json."""
    recipes: dict[str, list[str]] = {}
    prerequisites: dict[str, list[str]] = {}
    if path.endswith(".json"):
        with suppress(*_PARSE_ERRORS):
            scripts = json.loads(text.removeprefix("\ufeff")).get("scripts", {})
            recipes = {name: [str(script)] for name, script in scripts.items()}
        prerequisites = {name: [f"pre{name}", f"post{name}"] for name in recipes}
    else:
        for targets, names, recipe in _MAKE_RULE_PATTERN.findall(text):
            inline_recipe = names.partition(";")[2]
            for target in targets.split():
                lines = (line.strip() for line in (inline_recipe, *recipe.splitlines()))
                recipes.setdefault(target, []).extend(filter(None, lines))
                prerequisites.setdefault(target, []).extend(names.partition(";")[0].split())
    pending = [name for name in recipes if name in words]
    if not pending and not path.endswith(".json"):  # make's default goal
        pending = [name for name in recipes if not name.startswith(".")][:1]
    for name in pending:  # the list grows
        recipe_words = re.findall(r"[\w:.-]+", " ".join(recipes[name])) * path.endswith(".json")
        reached_names = dict.fromkeys((*prerequisites[name], *recipe_words))
        pending += [name for name in reached_names if name in recipes and name not in pending]
    return [line for name in pending for line in recipes[name]]
