"""Detects whether Claude Code's sandbox works on this machine."""

import shutil
import subprocess
import sys
from pathlib import Path

from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.records import SandboxStatus
from hive_subagent.fs import text_files

CONTAINER_MARKERS = (Path("/.dockerenv"), Path("/run/.containerenv"))
KERNEL_SETTINGS = Path("/proc/sys")

# Each of these disables user namespaces if it is 0. The values are those to suggest instead.
_USER_NAMESPACE_SETTINGS = {
    "kernel/unprivileged_userns_clone": 1,
    "user/max_user_namespaces": 15000,
}

_verified_bwrap_paths: set[str] = set()


def get_sandbox_unavailable_reason() -> str | None:
    """Return why the sandbox does not work and how to fix it, or None if it works.

    A failure is not cached, so a fix needs no restart.
    """
    if sys.platform == "darwin":
        return None if Path("/usr/bin/sandbox-exec").exists() else "sandbox-exec is missing"
    bwrap = shutil.which("bwrap")
    if not bwrap or not shutil.which("socat"):
        return "it needs bubblewrap and socat, as from `sudo apt install bubblewrap socat`"
    if bwrap not in _verified_bwrap_paths:
        probe_argv = [bwrap, "--ro-bind", "/", "/", "--unshare-all", "--proc", "/proc", "true"]
        process = subprocess.run(probe_argv, capture_output=True, text=True, check=False)
        if process.returncode:
            return f"bubblewrap fails ({process.stderr.strip()}); {_get_bwrap_hint(bwrap)}"
        _verified_bwrap_paths.add(bwrap)
    return None


def _get_bwrap_hint(bwrap: str) -> str:
    if any(marker.exists() for marker in CONTAINER_MARKERS):
        return (
            "start the container with `--security-opt seccomp=unconfined --security-opt"
            " apparmor=unconfined --security-opt systempaths=unconfined`, or set"
            ' sandbox = "external" if the container provides enough isolation'
        )
    if _read_kernel_setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        profile = f"abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}"
        return (
            f"AppArmor denies it user namespaces, as on Ubuntu, so run `echo '{profile}'"
            " | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
        )
    for name, value in _USER_NAMESPACE_SETTINGS.items():
        if _read_kernel_setting(name) == "0":
            return f"user namespaces are off, so run `sudo sysctl {name.replace('/', '.')}={value}`"
    return "allow it to create user namespaces"


def _read_kernel_setting(name: str) -> str:
    return text_files.read_regular_file(KERNEL_SETTINGS / name).strip()


def resolve_sandbox_mode(setting: str) -> SandboxStatus:
    """Return the status that the value `setting` of the `sandbox` setting gives on this machine.

    Raises UnavailableError if `setting` is "required" and the sandbox does not work.
    """
    if setting == "off":
        return "off"
    if setting == "external":
        return "external"
    reason = get_sandbox_unavailable_reason()
    if reason and setting == "required":
        raise UnavailableError(f'sandbox is "required", but none works here: {reason}.')
    return "unavailable" if reason else "on"
