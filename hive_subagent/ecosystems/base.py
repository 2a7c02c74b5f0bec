"""The `Ecosystem` protocol, and the types that its members use."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from hive_subagent.ecosystems.relocation import Relocation

# The entries of rbenv's root that hold no credentials. pyenv and nodenv have the same layout.
RBENV_ENTRIES = ("versions", "version", "shims", "bin", "libexec", "plugins")


class ToolchainHome(NamedTuple):
    """A directory of installed tools, named by `variable` or else at ~/`default_path`."""

    variable: str
    default_path: str
    readable_entries: tuple[str, ...]  # globs that match no credentials; "." is the whole directory


class PrefixLayout(NamedTuple):
    """An installation prefix that contains `marker` also needs its `entries` to be readable."""

    marker: str
    entries: tuple[str, ...]


class ProgramCache(NamedTuple):
    """Downloaded programs that work read-only, at `variable` or else at ~/.cache/`default_path`."""

    variable: str
    default_path: str


class OutputDirectory(NamedTuple):
    """A directory called `name` is regenerable if its parent contains one of `manifests`."""

    name: str
    manifests: tuple[str, ...]


class ConfigCopy(NamedTuple):
    """The public part of one of the user's configuration files."""

    relative_path: str  # from the sandbox's XDG_CONFIG_HOME
    text: str  # if empty, no file is written
    variable: str = ""  # set to the copy's path, for a tool that does not look in XDG_CONFIG_HOME
    referenced_paths: tuple[Path, ...] = ()  # public files that `text` names


class DependencyFile(NamedTuple):
    """A kind of file that declares dependencies. `pattern` matches the last parts of its path."""

    pattern: str
    # Maps the text to a value that changes only with the dependencies. May raise on invalid text.
    parse: Callable[[str], object] = str


class DependencyChange(NamedTuple):
    """Two versions of a file that declare different dependencies. A missing file has no text."""

    path: str  # from the repository root
    old_text: str
    new_text: str


class ProjectEnvironment(NamedTuple):
    """An installation prefix with a project's own interpreter and tools."""

    prefix: Path
    variable: str = ""  # set to `prefix`, for a tool that would otherwise create another


@dataclass(frozen=True)
class CheckProposal:
    """Commands that may test a project in a fresh checkout. `init` tries them."""

    verify: str
    setup: str = ""
    setup_inputs: tuple[str, ...] = ()  # empty unless `setup` reads no other file
    # Downloads some package in an empty directory, which shows the hosts that the tool uses.
    registry_probe: str = ""
    fails_without_tests: bool = False  # otherwise its output must show that a test ran


@dataclass(frozen=True)
class CacheContext:
    """The inputs from which one subagent's private cache is set up."""

    cache_directory: Path
    # The subagent's working directory, and the root of its repository.
    project_directories: Sequence[Path]
    # The variables that its commands see.
    env: Mapping[str, str]
    # Maps each of the user's directories whose installed dependencies the subagent gets to the
    # subagent's corresponding directory, innermost first.
    source_directories: Mapping[Path, Path]
    # Whether the dependencies in `project_directories` are the user's, and not copies.
    is_in_place: bool = False

    @property
    def temporary_directory(self) -> Path:
        return self.cache_directory / "tmp"

    def has_project_file(self, name: str) -> bool:
        return any((directory / name).exists() for directory in self.project_directories)


class Ecosystem(Protocol):
    """One language's tools. Each member has a default, so a subclass defines only what applies.

    A member that ends in `_patterns` holds regular expressions for a whole file name, unless its
    comment says otherwise. No method may modify the user's files.
    """

    # What sandboxed commands can read, and the variables that they see.
    toolchain_homes: tuple[ToolchainHome, ...] = ()
    # Relative to the home directory. No variable relocates these.
    readable_home_paths: tuple[str, ...] = ()
    # Commands see each of these variables, and can read the path in its value.
    readable_path_variables: tuple[str, ...] = ()
    # Variables of `build_cache_env` that may name a denied directory. Each command then gets an
    # empty, writable directory at that path.
    writable_directory_variables: tuple[str, ...] = ()
    # URLs of package indexes. Commands see them without credentials.
    index_variables: tuple[str, ...] = ()
    prefix_layouts: tuple[PrefixLayout, ...] = ()
    program_caches: tuple[ProgramCache, ...] = ()
    # Programs whose first positional argument is a script.
    interpreter_patterns: tuple[str, ...] = ()
    # Bash and zsh code that runs before each command in the sandbox. It must start no process.
    shell_setup: str = ""

    # The suffixes of source files, by which `init` ranks the ecosystems of a project.
    source_suffixes: tuple[str, ...] = ()
    has_inline_tests: bool = False  # so no file's name shows whether the project has tests
    # Each is searched for in a command's output: a test ran, or the runner found none.
    test_run_patterns: tuple[str, ...] = ()
    empty_test_run_patterns: tuple[str, ...] = ()

    # Installed dependencies, which a clone gets copies of.
    dependency_manifest_patterns: tuple[str, ...] = ()
    dependency_directory_globs: tuple[str, ...] = ()
    # A directory of any name that contains one of these files is a dependency directory.
    dependency_directory_markers: tuple[str, ...] = ()
    # The subdirectories of a dependency directory that have one entry for each package.
    package_directory_globs: tuple[str, ...] = ()
    # Entries of a dependency directory that change when it is merely used.
    runtime_cache_patterns: tuple[str, ...] = ()
    # Files of a dependency directory in which the installer writes absolute paths.
    absolute_path_file_patterns: tuple[str, ...] = ()
    # Files of a dependency directory for which `relocate_file` is called.
    relocated_file_names: tuple[str, ...] = ()
    # Each matches the end of the path of a compiled extension module.
    native_extension_patterns: tuple[str, ...] = ()

    # Empty if the build tool fetches the declared dependencies by itself, as Cargo does.
    dependency_files: tuple[DependencyFile, ...] = ()

    # Ignored paths that a tool can generate again.
    generated_file_patterns: tuple[str, ...] = ()
    generated_directory_patterns: tuple[str, ...] = ()
    output_directories: tuple[OutputDirectory, ...] = ()
    # Files that a tool writes at the root of its output directory.
    output_markers: tuple[str, ...] = ()
    # A directory with one of these files contains sources, even if it has an output marker.
    source_markers: tuple[str, ...] = ()

    def find_package_root(self, program: Path) -> Path | None:
        """Return the tree of packages that `program` is installed in, if it is in one."""
        return None

    def list_prefix_paths(self, prefix: Path) -> Iterable[Path]:
        """Return the paths that programs in `prefix`/bin need, beyond `prefix_layouts`."""
        return ()

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterable[CheckProposal]:
        """Return the usual checks of the project in `root`, the most likely first."""
        return ()

    def find_project_environment(
        self, project_directory: Path, env: Mapping[str, str]
    ) -> ProjectEnvironment | None:
        """Return the environment that the user activates to work in `project_directory`."""
        return None

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterable[ConfigCopy]:
        """Return the user's configuration files, filtered by a `ConfigFilter`.

        `config_home` is the user's XDG_CONFIG_HOME, and `env` the user's environment.
        """
        return ()

    def populate_cache(self, staging_directory: Path, context: CacheContext) -> None:
        """Write a new cache's initial files into `staging_directory`.

        The caller then renames it to `context.cache_directory`. This is never called for an
        existing cache, in which the subagent could have created symbolic links.
        """
        return

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        """Return the variables that make the tools write only to `context.cache_directory`."""
        return {}

    def list_download_paths(self, cache_env: Mapping[str, str]) -> Iterable[Path]:
        """Return the user's downloads that `cache_env` refers to, beyond `program_caches`."""
        return ()

    def build_clone_env(
        self, project_directory: Path, relocation: Relocation, env: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the variables that make the tools load the clone's sources, not the user's.

        `project_directory` is in the user's checkout, `relocation` maps that checkout to the
        clone, and `env` has the variables that commands would otherwise see.
        """
        return {}

    def list_install_artifacts(
        self, dependency_directories: Sequence[Path], untracked_paths: Sequence[str]
    ) -> Iterable[str]:
        """Return those `untracked_paths` that copies of `dependency_directories` also need."""
        return ()

    def list_install_commands(
        self, changes: Sequence[DependencyChange], root: Path, verify: str
    ) -> list[str] | None:
        """Return the commands that apply `changes` to the packages in the checkout `root`.

        Each runs in `root`. Afterwards, a removed dependency cannot be loaded. Return an empty list
        if the command `verify` installs them itself, and None if no command is known.
        """
        return None

    def relocate_file(self, copied_file: Path, relocation: Relocation) -> None:
        """Adapt `copied_file`, whose name is in `relocated_file_names`, to its new location."""
        return

    def is_build_output(self, directory: Path) -> bool:
        """Return whether `directory` is regenerable by a rule that the attributes cannot state."""
        return False
