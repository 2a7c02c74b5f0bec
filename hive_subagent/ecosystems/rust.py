"""Rust: Cargo and rustup."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from hive_subagent.ecosystems.base import (
    CacheContext,
    CheckProposal,
    ConfigCopy,
    Ecosystem,
    OutputDirectory,
    ToolchainHome,
)
from hive_subagent.ecosystems.config_filter import ConfigFilter
from hive_subagent.fs import files, text_files

_PRIVATE_CARGO_HOME = "cargo"  # relative to the cache directory
_MANIFEST_GLOBS = ("Cargo.toml", "*/Cargo.toml")
_DOWNLOAD_DIRECTORIES = ("registry/index", "registry/cache", "git/db")
_CONFIG_FILTER = ConfigFilter()
_REGISTRY_PROBE = (
    "cargo init --quiet --name probe --vcs none && echo 'itoa = \"1\"' >> Cargo.toml"
    " && CARGO_NET_RETRY=0 cargo fetch"
)


class Rust(Ecosystem):
    toolchain_homes = (
        ToolchainHome("CARGO_HOME", ".cargo", ("bin", "registry", "git/db")),
        ToolchainHome("RUSTUP_HOME", ".rustup", ("toolchains", "settings.toml", "update-hashes")),
    )
    dependency_manifest_patterns = (r"Cargo\.toml",)
    output_directories = (OutputDirectory("target", ("Cargo.toml",)),)

    source_suffixes = (".rs",)
    has_inline_tests = True
    test_run_patterns = (r"^test result: \w+\. [1-9]",)
    empty_test_run_patterns = (r"^test result: ok\. 0 passed",)

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        if "Cargo.toml" in tracked_paths:
            lock_flag = " --locked" if "Cargo.lock" in tracked_paths else ""
            yield CheckProposal(
                f"cargo test --workspace{lock_flag}", registry_probe=_REGISTRY_PROBE
            )

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        """Cargo reads the copy in its home. This one makes the paths that it names readable."""
        yield ConfigCopy("cargo/config.toml", _filter_config(_get_source_home(env)))

    def populate_cache(self, staging_directory: Path, context: CacheContext) -> None:
        """Cargo must write in its single home, so link each download into a new one."""
        source_home = _get_source_home(context.env)
        private_home = staging_directory / _PRIVATE_CARGO_HOME
        if config_text := _filter_config(source_home):
            text_files.write_atomically(private_home / "config.toml", config_text)
        if any(map(_has_manifest, context.project_directories)):
            _link_downloads(source_home, private_home)

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        return {"CARGO_HOME": str(context.cache_directory / _PRIVATE_CARGO_HOME)}


def _get_source_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CARGO_HOME") or Path.home() / ".cargo")


def _filter_config(source_home: Path) -> str:
    texts = (_CONFIG_FILTER.filter_toml(source_home / name) for name in ("config.toml", "config"))
    return next(filter(None, texts), "")


def _has_manifest(directory: Path) -> bool:
    return any(next(directory.glob(pattern), None) for pattern in _MANIFEST_GLOBS)


def _link_downloads(source_home: Path, private_home: Path) -> None:
    for name in _DOWNLOAD_DIRECTORIES:
        for entry in files.walk_directory(source_home / name):
            if entry.is_file():
                link = private_home / Path(entry).relative_to(source_home)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(entry)
