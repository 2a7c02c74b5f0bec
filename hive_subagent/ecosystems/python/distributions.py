"""The distributions in a virtual environment, and the dependencies among them."""

import re
from collections.abc import Iterable
from email.parser import HeaderParser
from pathlib import Path

from hive_subagent.ecosystems.python.layout import SITE_PACKAGES_GLOB
from hive_subagent.ecosystems.python.requirements import (
    Requirement,
    normalize_name,
    parse_requirement,
)
from hive_subagent.fs import text_files

_EXTRA_MARKER_PATTERN = re.compile(r"""\bextra\s*==\s*["']([^"']+)""")


class InstalledDistributions:
    """What is installed in `environment`. Markers other than `extra` count as true."""

    def __init__(self, environment: Path) -> None:
        self.requirement_lines: dict[str, list[str]] = {}
        self.local_names: set[str] = set()  # installed from a directory, as the project itself is
        for directory in environment.glob(f"{SITE_PACKAGES_GLOB}/*.dist-info"):
            metadata = HeaderParser().parsestr(text_files.read_regular_file(directory / "METADATA"))
            name = normalize_name(str(metadata.get("Name", "")))
            self.requirement_lines[name] = list(map(str, metadata.get_all("Requires-Dist", ())))
            if '"dir_info"' in text_files.read_regular_file(directory / "direct_url.json"):
                self.local_names.add(name)

    def find_orphans(self, old: Iterable[Requirement], new: Iterable[Requirement]) -> list[str]:
        """Return the distributions that only the requirements `old` need, and `new` do not.

        What the user installed beyond `old`, such as a test runner, stays with its dependencies.
        """
        old_names = self._resolve_names(old)
        other_names = self.requirement_lines.keys() - old_names
        kept_names = self._resolve_names([*new, *map(Requirement, other_names)])
        return sorted(old_names - kept_names - {"pip"})

    def _resolve_names(self, requirements: Iterable[Requirement]) -> set[str]:
        """Return the transitive closure. A local distribution's metadata may be outdated."""
        visited: set[Requirement] = set()
        pending = list(requirements)
        while pending:
            requirement = pending.pop()
            if requirement in visited or requirement.name in self.local_names:
                continue
            visited.add(requirement)
            for line in self.requirement_lines.get(requirement.name, ()):
                extras = set(map(normalize_name, _EXTRA_MARKER_PATTERN.findall(line)))
                is_required = not extras or extras & requirement.extras
                if is_required and (dependency := parse_requirement(line)):
                    pending.append(dependency)
        return {requirement.name for requirement in visited} & self.requirement_lines.keys()
