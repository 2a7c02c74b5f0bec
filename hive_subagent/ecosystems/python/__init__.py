"""Python: pip, uv, Poetry, Hatch, Pipenv, tox, pipx, pyenv, conda and pixi."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from hive_subagent.ecosystems.base import (
    RBENV_ENTRIES,
    CacheContext,
    CheckProposal,
    ConfigCopy,
    DependencyChange,
    Ecosystem,
    OutputDirectory,
    PrefixLayout,
    ProjectEnvironment,
    ToolchainHome,
)
from hive_subagent.ecosystems.config_filter import ConfigFilter
from hive_subagent.ecosystems.python import (
    checks,
    conda,
    editable,
    environments,
    installation,
    layout,
    poetry,
    requirements,
    uv_cache,
)
from hive_subagent.ecosystems.relocation import Relocation

_PRIVATE_VIRTUALENVS = "pypoetry/virtualenvs"  # relative to the cache directory
# An editable install builds these among the sources, and the package cannot be imported without.
_INSTALL_ARTIFACT_GLOBS = ("*.egg-info", "_version.py", "*.so")
_BUILD_MANIFEST_NAMES = ("pyproject.toml", "setup.py")
# For each output directory of a build backend, the names of the entries that the backend creates.
_BUILD_OUTPUT_PATTERNS = {
    "build": re.compile(r"lib|(lib|bdist|temp)\..+|scripts-.+"),
    "dist": re.compile(r".+\.(whl|egg|tar\.gz)|\.gitignore"),
}
_CONFIG_FILTER = ConfigFilter()


class Python(Ecosystem):
    toolchain_homes = (
        ToolchainHome("PIPX_HOME", ".local/share/pipx", ("venvs", "shared")),
        ToolchainHome("PIXI_HOME", ".pixi", ("bin", "envs")),
        ToolchainHome("PYENV_ROOT", ".pyenv", (*RBENV_ENTRIES, "pyenv.d")),
        ToolchainHome("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", (".",)),
        ToolchainHome("UV_TOOL_DIR", ".local/share/uv/tools", (".",)),
    )
    readable_home_paths = (".python-version", ".local/lib", ".local/pipx/venvs", "Library/Python")
    readable_path_variables = ("PIP_CERT", "REQUESTS_CA_BUNDLE")
    index_variables = ("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    prefix_layouts = (PrefixLayout("conda-meta", ("conda-meta", "condabin", "envs", "ssl")),)
    interpreter_patterns = (r"python[\d.]*",)

    source_suffixes = (".py",)
    test_run_patterns = (r"\b[1-9]\d* passed\b", r"^Ran [1-9]\d* tests?")
    empty_test_run_patterns = (r"\bno tests ran\b", r"^Ran 0 tests")

    dependency_manifest_patterns = (
        r"pyproject\.toml|setup\.(py|cfg)|Pipfile|environment\.ya?ml",
        r".*(requirements|constraints).*\.(txt|in)",
    )
    dependency_files = requirements.DEPENDENCY_FILES
    dependency_directory_markers = (layout.VENV_MARKER,)
    package_directory_globs = (layout.SITE_PACKAGES_GLOB,)
    runtime_cache_patterns = ("__pycache__",)
    absolute_path_file_patterns = layout.ABSOLUTE_PATH_FILE_PATTERNS
    relocated_file_names = (uv_cache.CACHE_FILE_NAME,)
    native_extension_patterns = (r"\.(cpython-|pypy|abi3)[\w-]*\.so$",)

    generated_file_patterns = (r"\.coverage", r".+\.py[co]", r".+\.(cpython-[\w-]+|abi3)\.so")
    generated_directory_patterns = (
        r"__pycache__|htmlcov|.+\.egg-info",
        r"\.(pytest_cache|mypy_cache|ruff_cache|tox|nox|pixi|hypothesis|eggs)",
    )
    output_directories = (OutputDirectory("_build", ("conf.py",)),)  # Sphinx
    output_markers = (layout.VENV_MARKER, "conda-meta")

    def list_prefix_paths(self, prefix: Path) -> Iterator[Path]:
        """A virtual environment needs the base interpreter that it links to."""
        if not (prefix / layout.VENV_MARKER).exists():
            return
        yield prefix / layout.VENV_MARKER
        if (interpreter := prefix / "bin/python").is_symlink():
            yield interpreter
            base_prefix = interpreter.resolve().parent.parent
            yield from (base_prefix / "bin", base_prefix / "lib")

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        return checks.propose_checks(root, tracked_paths)

    def find_project_environment(
        self, project_directory: Path, env: Mapping[str, str]
    ) -> ProjectEnvironment | None:
        return environments.find_project_environment(project_directory, env)

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        pip_files = (
            Path.home() / ".pip/pip.conf",
            Path.home() / "Library/Application Support/pip/pip.conf",
            config_home / "pip/pip.conf",
            Path(env.get("PIP_CONFIG_FILE") or os.devnull),
        )
        yield ConfigCopy("pip/pip.conf", _CONFIG_FILTER.filter_ini(pip_files), "PIP_CONFIG_FILE")
        for name in ("uv/uv.toml", "pypoetry/config.toml"):
            yield ConfigCopy(name, _CONFIG_FILTER.filter_toml(config_home / name))
        yield from conda.list_config_copies(config_home, env)

    def populate_cache(self, staging_directory: Path, context: CacheContext) -> None:
        poetry.copy_environments(
            context.source_directories,
            staging_directory / _PRIVATE_VIRTUALENVS,
            context.cache_directory / _PRIVATE_VIRTUALENVS,
        )

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        return {
            "PIP_CACHE_DIR": str(context.cache_directory / "pip"),
            "UV_CACHE_DIR": str(context.cache_directory / "uv"),
            "POETRY_VIRTUALENVS_PATH": str(context.cache_directory / _PRIVATE_VIRTUALENVS),
            "CONDA_PKGS_DIRS": str(context.cache_directory / "conda"),
            "PIXI_CACHE_DIR": str(context.cache_directory / "pixi"),
            "VIRTUALENV_OVERRIDE_APP_DATA": str(context.cache_directory / "virtualenv"),
            # Installed environments, which must not outlive a check as downloads do.
            "HATCH_DATA_DIR": str(context.temporary_directory / "hatch"),
            "WORKON_HOME": str(context.temporary_directory / "virtualenvs"),
            # Each of these version checks would raise an approval request for a host.
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
        }

    def build_clone_env(
        self, project_directory: Path, relocation: Relocation, env: Mapping[str, str]
    ) -> dict[str, str]:
        import_roots = editable.find_import_roots(project_directory, relocation.source_root)
        if not import_roots:
            return {}
        entries = [str(relocation.get_copy_path(root)) for root in import_roots]
        return {"PYTHONPATH": os.pathsep.join(filter(None, (*entries, env.get("PYTHONPATH"))))}

    def list_install_artifacts(
        self, dependency_directories: Sequence[Path], untracked_paths: Sequence[str]
    ) -> Iterator[str]:
        if any((directory / layout.VENV_MARKER).exists() for directory in dependency_directories):
            for path in untracked_paths:
                if any(map(PurePath(path).match, _INSTALL_ARTIFACT_GLOBS)):
                    yield path

    def list_install_commands(
        self, changes: Sequence[DependencyChange], root: Path, verify: str
    ) -> list[str] | None:
        return installation.list_install_commands(changes, root, verify)

    def relocate_file(self, copied_file: Path, relocation: Relocation) -> None:
        uv_cache.update_cache_file(copied_file, relocation)

    def is_build_output(self, directory: Path) -> bool:
        entry_pattern = _BUILD_OUTPUT_PATTERNS.get(directory.name)
        return (
            entry_pattern is not None
            and any(os.path.lexists(directory.parent / name) for name in _BUILD_MANIFEST_NAMES)
            and all(entry_pattern.fullmatch(entry.name) for entry in directory.glob("*"))
        )
