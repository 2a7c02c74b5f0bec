"""JavaScript: Node.js, Deno and Bun, with npm, pnpm, Yarn and the Node version managers."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hive_subagent.ecosystems.base import (
    RBENV_ENTRIES,
    CacheContext,
    CheckProposal,
    ConfigCopy,
    DependencyChange,
    DependencyFile,
    Ecosystem,
    ProgramCache,
    ToolchainHome,
)
from hive_subagent.ecosystems.config_filter import ConfigFilter, read_config_file
from hive_subagent.ecosystems.project_files import (
    PARSE_ERRORS,
    find_nearest_directory,
    format_command_in,
)
from hive_subagent.ecosystems.relocation import Relocation, rewrite_text_file
from hive_subagent.fs import text_files

_DEFAULT_PNPM_HOME = "Library/pnpm" if sys.platform == "darwin" else ".local/share/pnpm"
# Global packages link into `links`. The rest of the store stays denied; see `_select_pnpm_store`.
_READABLE_PNPM_ENTRIES = (".tools", "global", "nodejs", "store/*/links")
# These two are relative to the cache directory.
_PRIVATE_PNPM_HOME = "pnpm"
_PRIVATE_PNPM_STORE = "pnpm/store"
_STORE_SETTING_PATTERN = re.compile(rb"""(storeDir"?: *["']?)([^\n\0"']*)(/v\d+)""")
_BUILD_OUTPUT_NAMES = ("build", "dist", "out")
_BUILD_SCRIPT_PATTERN = re.compile(r'"build"\s*:\s*"')
_CONFIG_FILTER = ConfigFilter("releaseAge|ignoreScripts")
_DEPENDENCY_KEY_PATTERN = re.compile(
    r".*[dD]ependencies(Meta)?|overrides|resolutions|workspaces|catalogs?|pnpm|packageManager"
)
# By lock file. Each command also removes the packages that the lock file does not list.
_INSTALL_COMMANDS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile --config.confirmModulesPurge=false",
    "yarn.lock": "yarn install --frozen-lockfile",
    "bun.lock": "rm -rf node_modules && bun install --frozen-lockfile",
    "bun.lockb": "rm -rf node_modules && bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
}
_UNLOCKED_INSTALL_COMMAND = "npm install --no-package-lock"
_INSTALL_INPUTS = ("pnpm-workspace.yaml", ".npmrc", ".yarnrc.yml", *_INSTALL_COMMANDS)
# With a lifecycle script, a local package or a patch, an install may read any file.
_UNBOUNDED_INSTALL_PATTERN = re.compile(
    r'"((pre|post)?install|prepare|prepublish|patchedDependencies)"\s*:|"(file|patch):'
)
# A probe is first denied its host, and the retries would take over a minute.
_NO_RETRIES_ENV = "npm_config_fetch_retries=0 pnpm_config_fetch_retries=0"
_NPM_DEFAULT_TEST_SCRIPT = "no test specified"


def _parse_package_json(text: str) -> object:
    manifest = json.loads(text or "{}")
    keys = filter(_DEPENDENCY_KEY_PATTERN.fullmatch, manifest.keys())
    return {key: manifest[key] for key in keys if manifest[key]}


def _parse_package_lock(text: str) -> object:
    """Omit the project's own entry, which repeats its name and version."""
    lock = json.loads(text or "{}")
    return lock.get("dependencies"), lock.get("packages", {}) | {"": None}


def _get_install_command(directory: Path) -> str:
    commands = (line for name, line in _INSTALL_COMMANDS.items() if (directory / name).exists())
    return next(commands, _UNLOCKED_INSTALL_COMMAND)


def _read_scripts(root: Path) -> dict[str, str]:
    with suppress(*PARSE_ERRORS):
        scripts = json.loads(read_config_file(root / "package.json"))["scripts"]
        return {name: str(command) for name, command in scripts.items()}
    return {}


def _list_install_inputs(root: Path, tracked_paths: Collection[str]) -> tuple[str, ...]:
    manifests = [path for path in tracked_paths if path.rpartition("/")[2] == "package.json"]
    texts = (text_files.read_regular_file(root / path) for path in manifests)
    if any(map(_UNBOUNDED_INSTALL_PATTERN.search, texts)):
        return ()
    workspace_globs = ["**/package.json"] if len(manifests) > 1 else []
    other_inputs = (name for name in _INSTALL_INPUTS if name in tracked_paths)
    return ("package.json", *workspace_globs, *other_inputs)


def _select_pnpm_store(context: CacheContext) -> str:
    """Return the path of the store: pnpm refuses any other than node_modules was installed from.

    In place, that is the user's. The Linux sandbox has an empty temporary directory at its path.
    """
    if context.is_in_place and sys.platform == "linux":
        for directory in context.project_directories:
            text = text_files.read_regular_file(directory / "node_modules/.modules.yaml")
            if match := _STORE_SETTING_PATTERN.search(os.fsencode(text)):
                return os.fsdecode(match[2])
    return str(context.cache_directory / _PRIVATE_PNPM_STORE)


class Node(Ecosystem):
    toolchain_homes = (
        ToolchainHome("BUN_INSTALL", ".bun", ("bin", "install/global")),
        ToolchainHome("DENO_INSTALL", ".deno", ("bin",)),
        ToolchainHome("FNM_DIR", ".local/share/fnm", ("node-versions", "aliases", "fnm")),
        ToolchainHome("NODENV_ROOT", ".nodenv", RBENV_ENTRIES),
        ToolchainHome("NVM_DIR", ".nvm", ("versions", "alias", "nvm.sh", "nvm-exec")),
        ToolchainHome("PNPM_HOME", ".local/share/pnpm", _READABLE_PNPM_ENTRIES),
        ToolchainHome("VOLTA_HOME", ".volta", ("bin", "tools", "layout.v3", "layout.v4")),
        ToolchainHome("YARN_GLOBAL_FOLDER", ".yarn/berry", ("cache",)),
    )
    readable_home_paths = (
        *(".node-version", ".nvmrc", ".local/state/fnm_multishells", ".fnm/node-versions"),
        *("Library/pnpm/.tools", "Library/pnpm/global"),
    )
    readable_path_variables = ("NODE_EXTRA_CA_CERTS",)
    writable_directory_variables = ("pnpm_config_store_dir",)
    index_variables = ("NPM_CONFIG_REGISTRY", "npm_config_registry")
    program_caches = (
        ProgramCache("COREPACK_HOME", "node/corepack"),
        ProgramCache("CYPRESS_CACHE_FOLDER", "Cypress"),
        ProgramCache("PLAYWRIGHT_BROWSERS_PATH", "ms-playwright"),
    )
    interpreter_patterns = ("node",)

    source_suffixes = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".vue", ".svelte")
    test_run_patterns = (r"\b[1-9]\d* (tests? )?pass(ed|ing)?\b", r"\b[Pp]ass(ed)?:? +[1-9]")
    empty_test_run_patterns = (r"\b0 passing", r"No test(s| files) found", r"^\W+tests 0$")

    dependency_manifest_patterns = (
        r"package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml|deno\.jsonc?",
        r"\.(npm|yarn|nvm)rc.*|.+\.(lockb|prisma)",
    )
    dependency_files = (
        DependencyFile(r"package\.json", _parse_package_json),
        DependencyFile(r"(package-lock|npm-shrinkwrap)\.json", _parse_package_lock),
        DependencyFile(r"pnpm-(lock|workspace)\.yaml|yarn\.lock|bun\.lockb?|patches/.+\.patch"),
    )
    dependency_directory_globs = ("node_modules", "bower_components")
    runtime_cache_patterns = (r"\.(vite|vue).*",)
    absolute_path_file_patterns = (r"\.modules\.yaml", r"\.pnpm-workspace-state[^/]*")
    relocated_file_names = (".modules.yaml",)

    generated_file_patterns = (r"\.(eslintcache|stylelintcache)", r".+\.tsbuildinfo")
    generated_directory_patterns = (
        r"node_modules|bower_components",
        r"\.(next|nuxt|svelte-kit|angular|turbo|parcel-cache|pnpm-store|nyc_output)",
    )
    output_markers = ("coverage-final.json",)

    def find_package_root(self, program: Path) -> Path | None:
        if "node_modules" not in program.parts:
            return None
        return Path(*program.parts[: program.parts.index("node_modules") + 1])

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        scripts = _read_scripts(root)
        if _NPM_DEFAULT_TEST_SCRIPT in scripts.get("test", _NPM_DEFAULT_TEST_SCRIPT):
            return
        commands = (line for name, line in _INSTALL_COMMANDS.items() if name in tracked_paths)
        setup = next(commands, _UNLOCKED_INSTALL_COMMAND)
        manager = setup.rpartition("&& ")[2].split()[0]
        verify_commands = [f"{manager} run test" if manager == "bun" else f"{manager} test"]
        if "build" in scripts and "build" not in scripts["test"] + scripts.get("pretest", ""):
            verify_commands.insert(0, f"{manager} run build && {verify_commands[0]}")
        probe = f"echo {{}} > package.json && {_NO_RETRIES_ENV} {manager} add is-number"
        for verify in verify_commands:
            yield CheckProposal(verify, setup, _list_install_inputs(root, tracked_paths), probe)

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        configured_npmrc = env.get("NPM_CONFIG_USERCONFIG") or env.get("npm_config_userconfig")
        npmrc = Path(configured_npmrc or Path.home() / ".npmrc")
        yield ConfigCopy("npmrc", _CONFIG_FILTER.filter_key_values(npmrc), "NPM_CONFIG_USERCONFIG")
        for name in ("pnpm/rc", "pnpm/auth.ini"):  # from pnpm 11, the second has the registries
            yield ConfigCopy(name, _CONFIG_FILTER.filter_key_values(config_home / name))
        name = "pnpm/config.yaml"
        yield ConfigCopy(name, _CONFIG_FILTER.filter_yaml(config_home / name))

    def populate_cache(self, staging_directory: Path, context: CacheContext) -> None:
        """pnpm must write in its single home, so link its pinned versions into a new one."""
        source_home = Path(context.env.get("PNPM_HOME") or Path.home() / _DEFAULT_PNPM_HOME)
        for pinned_version in source_home.glob(".tools/*/*"):
            link = staging_directory / _PRIVATE_PNPM_HOME / pinned_version.relative_to(source_home)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(pinned_version)

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        pnpm_store = _select_pnpm_store(context)
        cache_env = {
            "npm_config_cache": str(context.cache_directory / "npm"),
            "PNPM_HOME": str(context.cache_directory / _PRIVATE_PNPM_HOME),
            "pnpm_config_store_dir": pnpm_store,
            "YARN_GLOBAL_FOLDER": str(context.cache_directory / "yarn-global"),
            "NODE_USE_ENV_PROXY": "1",  # or `fetch` bypasses the sandbox's proxy, and fails
            # Each of these version checks would raise an approval request for a host.
            "npm_config_update_notifier": "false",
            "pnpm_config_update_notifier": "false",
            "pnpm_config_pm_on_fail": "ignore",  # pnpm 11 and later, for a pinned version
        }
        if context.has_project_file("pnpm-lock.yaml"):
            cache_env["npm_config_store_dir"] = pnpm_store  # for pnpm 10; npm warns about it
        return cache_env

    def list_install_commands(
        self, changes: Sequence[DependencyChange], root: Path, verify: str
    ) -> list[str]:
        directories = (
            find_nearest_directory(root, change.path, _INSTALL_COMMANDS)  # a workspace's root
            or find_nearest_directory(root, change.path, ["package.json"])
            for change in changes
        )
        return [
            format_command_in(root, directory, _get_install_command(directory))
            for directory in filter(None, directories)
        ]

    def relocate_file(self, copied_file: Path, relocation: Relocation) -> None:
        """pnpm refuses to add a package if .modules.yaml names another store than the current."""
        if not relocation.cache_directory:
            return
        pnpm_store = os.fsencode(relocation.cache_directory / _PRIVATE_PNPM_STORE)

        def replace_store(text: bytes) -> bytes:
            return _STORE_SETTING_PATTERN.sub(lambda match: match[1] + pnpm_store + match[3], text)

        rewrite_text_file(copied_file, replace_store)

    def is_build_output(self, directory: Path) -> bool:
        if directory.name not in _BUILD_OUTPUT_NAMES:
            return False
        manifest_text = text_files.read_regular_file(directory.parent / "package.json")
        return bool(_BUILD_SCRIPT_PATTERN.search(manifest_text))
