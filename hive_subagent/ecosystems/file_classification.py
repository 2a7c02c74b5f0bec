"""Classifies a path by its name, following the conventions of common languages and tools."""

import re
from pathlib import PurePath

from hive_subagent.ecosystems.registry import compile_patterns

# An install compiles these, if the project has a native extension.
_NATIVE_SOURCE_GLOBS = ("*.[ch]", "*.cc", "*.[ch]pp", "*.cu", "*.p[yx][xd]", "*.rs", "*.f90")

_TEST_DIRECTORY_PATTERN = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|__mocks__|testdata|fixtures|e2e|cypress)/"
)
_TEST_CASE_PATTERN = re.compile(
    r"test[_-].+\.\w+|.+[._-](test|spec|cy)\.\w+(\.snap)?|[A-Z]\w*(Tests?|Spec|IT)\.\w+"
    r"|tests?\.(py|rs|[cm]?[jt]s)|.+\.(bats|feature|t)"
)
_CONFIGURATION_PATTERN = re.compile(
    r"(GNUm|M|m)akefile(\.\w+)?|.+\.(mk|cmake|gradle(\.kts)?|[cf]sproj|bzl)|CMakeLists\.txt"
    r"|meson\.build|BUILD(\.bazel)?|[Jj]ustfile|Taskfile\.ya?ml|Rakefile|\.rspec|pom\.xml|mix\.exs"
    r"|gradlew|mvnw|gradle\.properties|build\.(sbt|rs|zig)|Cargo\.toml|go\.work|composer\.json"
    r"|phpunit\.xml(\.dist)?|pyproject\.toml|setup\.(py|cfg)|(conftest|noxfile|sitecustomize)\.py"
    r"|\.?(pytest|tox|mypy|ruff|clippy|nextest)\.(ini|toml)|\.(coveragerc|flake8|pylintrc)"
    r"|pyrightconfig\.json|\.golangci\.\w+|\.pre-commit-config\.yaml|package\.json|\.npmrc"
    r"|pnpm-workspace\.yaml|(turbo|nx|deno|biome)\.jsonc?|[jt]sconfig(\..+)?\.json|mocha\.opts"
    r"|\.(mocha|eslint|babel|nyc|c8|prettier|yarn)rc(\.\w+)?|\.(eslint|prettier)ignore"
    r"|(jest|vitest|vite|playwright|cypress|eslint|babel|ava|karma|webpack|rollup)"
    r"\.(config|conf|setup|workspace)\.\w+"
)
_DEPENDENCY_MANIFEST_PATTERN = compile_patterns(
    lambda ecosystem: ecosystem.dependency_manifest_patterns,
    r".+\.(lock|patch)|deps(\.\w+)?|dependencies\.\w+",
)
_GENERATED_PATH_PATTERN = re.compile(r"(^|/)(__pycache__|node_modules|site-packages|\.\w+_cache)/")
_VERIFICATION_NAME_PATTERN = re.compile(
    r"(^|[._-])(run)?(tests?|checks?|verify|lint|ci)([._-]|$)", re.IGNORECASE
)


def is_generated(path: str) -> bool:
    """Return whether a tool generated `path`. Outside a repository, no .gitignore tells."""
    return bool(_GENERATED_PATH_PATTERN.search(path))


def is_test_case(path: str) -> bool:
    return bool(_TEST_CASE_PATTERN.fullmatch(path.rpartition("/")[2]))


def is_test_file(path: str) -> bool:
    """Return whether `path` is a test case, a test helper or test data."""
    return is_test_case(path) or bool(_TEST_DIRECTORY_PATTERN.search(path))


def is_configuration(path: str) -> bool:
    """Return whether `path` configures a test runner, a linter or a build tool."""
    return bool(_CONFIGURATION_PATTERN.fullmatch(PurePath(path).name)) or ".cargo/config" in path


def is_dependency_manifest(path: str) -> bool:
    name = PurePath(path).name
    return bool(_DEPENDENCY_MANIFEST_PATTERN.fullmatch(name)) or "requirements/" in path


def is_native_source(path: str) -> bool:
    return any(map(PurePath(path).match, _NATIVE_SOURCE_GLOBS))


def has_verification_name(path: str) -> bool:
    return any(map(_VERIFICATION_NAME_PATTERN.search, PurePath(path).parts))
