"""Finds where Python imports a project from, so that a clone's sources can take precedence.

An editable install points the user's virtual environment at the user's checkout. Tests run with
that environment from a clone would pass or fail on the wrong code.
"""

import re
from pathlib import Path

from hive_subagent.ecosystems.python.layout import MANIFEST_NAMES, SITE_PACKAGES_GLOB

# An entry of the mapping from packages to directories in a finder that setuptools generates.
_FINDER_ENTRY_PATTERN = re.compile(r"'\w+': '(/[^']+)'")


def find_import_roots(project_directory: Path, checkout: Path) -> list[Path]:
    """Return the directories in `checkout` from which Python may import the project.

    Manifests and virtual environments are looked for in `project_directory` and in `checkout`.
    """
    roots: list[Path] = []
    for directory in dict.fromkeys((project_directory, checkout)):
        for site_packages in directory.glob(f"*/{SITE_PACKAGES_GLOB}"):
            environment = site_packages.parents[2]
            editable_roots = _find_editable_roots(site_packages)
            roots += (root for root in editable_roots if not root.is_relative_to(environment))
        if any((directory / name).exists() for name in MANIFEST_NAMES):
            src_directory = directory / "src"
            has_src_layout = src_directory.is_dir() and not (src_directory / "__init__.py").exists()
            roots.append(src_directory if has_src_layout else directory)
    return [root for root in dict.fromkeys(roots) if root.is_relative_to(checkout)]


def _find_editable_roots(site_packages: Path) -> list[Path]:
    roots: list[Path] = []
    for pth_file in site_packages.glob("*.pth"):
        lines = pth_file.read_text(errors="replace").splitlines()
        roots += (Path(line) for line in lines if line.startswith("/"))
    for finder in site_packages.glob("__editable__*_finder.py"):
        package_paths = _FINDER_ENTRY_PATTERN.findall(finder.read_text(errors="replace"))
        roots += (Path(package_path).parent for package_path in package_paths)
    return [root.resolve() for root in roots]
