"""C, C++ and Zig: CMake, Meson, Make and object files."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hive_subagent.ecosystems.base import CheckProposal, Ecosystem
from hive_subagent.fs import text_files

# A variable that enables the tests, such as ENABLE_TESTS or FOO_BUILD_TESTING.
_TEST_OPTION_PATTERN = re.compile(
    r"\b(?:option|if)\s*\(\s*((?!\w*(?:DISABLE|SKIP|NO|WITHOUT)_)(?:\w+_)?TEST(?:S|ING)?)\b",
    re.IGNORECASE,
)
_MAKE_TARGET_PATTERN = re.compile(r"^(test|check)\s*:", re.MULTILINE)


class Native(Ecosystem):
    source_suffixes = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
    test_run_patterns = (r"tests passed.* out of [1-9]", r"^(Ok|# PASS): +[1-9]")
    empty_test_run_patterns = (r"No tests (were found|defined)|No test configuration file found",)

    generated_file_patterns = (r".+\.o",)
    generated_directory_patterns = (r"\.zig-cache",)
    output_markers = ("CMakeCache.txt", "meson-private")
    source_markers = ("CMakeLists.txt",)  # beside CMakeCache.txt after an in-source build

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        if "CMakeLists.txt" in tracked_paths:
            text = text_files.read_regular_file(root / "CMakeLists.txt")
            names = dict.fromkeys(_TEST_OPTION_PATTERN.findall(text))
            for options in dict.fromkeys(("".join(f" -D{name}=ON" for name in names), "")):
                yield CheckProposal(
                    f"cmake -S . -B build{options} && cmake --build build"
                    " && ctest --test-dir build --output-on-failure --no-tests=error"
                )
        if "meson.build" in tracked_paths:
            yield CheckProposal("meson setup build && meson test -C build --print-errorlogs")
        if "Makefile" in tracked_paths:
            text = text_files.read_regular_file(root / "Makefile")
            for target in dict.fromkeys(_MAKE_TARGET_PATTERN.findall(text)):
                yield CheckProposal(f"make {target}")
