"""The names of files in Python projects and virtual environments."""

import base64
import hashlib
import os
from pathlib import Path

MANIFEST_NAMES = ("pyproject.toml", "setup.py", "setup.cfg")
VENV_MARKER = "pyvenv.cfg"
SITE_PACKAGES_GLOB = "lib/python*/site-packages"
ABSOLUTE_PATH_FILE_PATTERNS = (
    r"pyvenv\.cfg",
    r"[^/]+\.(pth|egg-link)",
    r"__editable__[^/]*\.py",
    r"direct_url\.json",
)


def find_environments(directory: Path) -> list[Path]:
    """Return the virtual environments directly in `directory`."""
    return sorted(marker.parent for marker in directory.glob(f"*/{VENV_MARKER}"))


def hash_project_path(project_directory: Path) -> str:
    """Return the hash by which Poetry and Hatch name the environments of a project."""
    digest = hashlib.sha256(os.fsencode(project_directory.resolve())).digest()
    return base64.urlsafe_b64encode(digest).decode()[:8]
