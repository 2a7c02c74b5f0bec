"""The daemon's systemd user unit, and whether it keeps running after logout."""

import os
import subprocess
from pathlib import Path

from hive_subagent.home import get_config_home

LINGER_WARNING = "Lingering is off, so systemd stops the daemon when your last login session ends."
ENABLE_LINGER_COMMAND = "loginctl enable-linger"
_QUERY_TIMEOUT_S = 5


def get_unit_path() -> Path:
    return get_config_home() / "systemd/user/hive-subagent.service"


def is_lingering_enabled() -> bool:
    """Return True only if logind confirms it. The query fails without a session or lingering."""
    argv = ["loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"]
    try:
        result = subprocess.run(argv, capture_output=True, timeout=_QUERY_TIMEOUT_S, check=False)
    except OSError, subprocess.TimeoutExpired:
        return False
    return result.stdout.strip() == b"yes"
