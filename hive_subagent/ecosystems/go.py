"""Go and its modules."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from hive_subagent.core.text import strip_credentials
from hive_subagent.ecosystems.base import (
    CacheContext,
    CheckProposal,
    ConfigCopy,
    Ecosystem,
    OutputDirectory,
    PrefixLayout,
    ToolchainHome,
)
from hive_subagent.ecosystems.config_filter import ConfigFilter
from hive_subagent.processes import jobs

_CONFIG_FILTER = ConfigFilter(r"^go(proxy|flags|private|sumdb|nosumdb|noproxy|toolchain)$")


class Go(Ecosystem):
    toolchain_homes = (
        ToolchainHome("GOPATH", "go", ("bin", "pkg/mod")),
        ToolchainHome("GOROOT", "sdk/go", (".",)),
    )
    index_variables = ("GOPROXY",)
    prefix_layouts = (PrefixLayout("pkg/tool", ("pkg", "src", "api", "VERSION", "go.env")),)
    dependency_manifest_patterns = (r"go\.(mod|sum|work)",)
    dependency_directory_globs = ("vendor",)
    output_directories = (OutputDirectory("vendor", ("go.mod",)),)
    source_suffixes = (".go",)
    test_run_patterns = (r"^ok\s+\S+\s+([\d.]+s|\(cached\))$",)
    empty_test_run_patterns = (r"\[no (test files|tests to run)\]",)

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        if "go.mod" in tracked_paths:
            probe = "go mod init probe && go get golang.org/x/sync@latest"
            yield CheckProposal("go test ./...", registry_probe=probe)

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        text = _CONFIG_FILTER.filter_key_values(config_home / "go/env")
        yield ConfigCopy("go/env", text, "GOENV")

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        cache_env = {
            "GOCACHE": str(context.cache_directory / "go-build"),
            "GOMODCACHE": str(context.cache_directory / "go-mod"),
        }
        if context.has_project_file("go.mod") or context.has_project_file("go.work"):
            cache_env |= _build_proxy_env(context.env)
        return cache_env

    def list_download_paths(self, cache_env: Mapping[str, str]) -> Iterator[Path]:
        if proxies := cache_env.get("GOPROXY"):
            yield Path(unquote(proxies.partition(",")[0].removeprefix("file://")))


def _build_proxy_env(env: Mapping[str, str]) -> dict[str, str]:
    """Put the user's module cache, which has the layout of a proxy, first in GOPROXY."""
    if not (program := shutil.which("go", path=env.get("PATH"))):
        return {}
    process = jobs.run_subprocess([program, "env", "GOMODCACHE", "GOPROXY"], Path(os.sep), env)
    if process.returncode:
        return {}
    module_cache, proxies = os.fsdecode(process.stdout).splitlines()
    local_proxy = Path(module_cache, "cache/download").as_uri()
    return {"GOPROXY": f"{local_proxy},{strip_credentials(proxies)}"}
