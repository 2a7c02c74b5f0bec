"""Finds the files that a `verify` command uses to reach its verdict.

Every file that the command names counts, unless the text shows that it is only the subject of the
check: each program in its pipeline merely reads it, or its output is what gets compared. So an
unknown program or an unusual syntax makes a file count, and never hides one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import filter as filter_names
from pathlib import PurePosixPath

from hive_subagent.ecosystems import file_classification
from hive_subagent.verification.trees import Tree

_MAX_FOLLOWED_SCRIPTS = 50

_QUOTED_TEXT_PATTERN = re.compile(r"""'[^'\n]*'|"(?:(?!\$\()[^"`\n])*\"""")
_COMMENT_PATTERN = re.compile(r"(?m)^[ \t]*#.*")
_PIPELINE_SEPARATOR_PATTERN = re.compile(r"&&|\|\||;|(?<![<>|])&(?!>)|(?<![\\|])\n")
_STAGE_SEPARATOR_PATTERN = re.compile(r"\|&?|[$<>]\(|`(?=\w)")
_WORD_PATTERN = re.compile(r"""(?:\\ |[^\s'"`;&|()<>=:,{}])+""")
_MODULE_PATTERN = re.compile(r"\s-m\s+([\w.]+)")
_STAGE_PREFIX = (
    r"[\s@({!]*(?:(?:if|then|else|elif|do|while|until|env|time|npx|!|\w+=[^\s$`]*|\S+ -m)\s+)*"
    r"(?:\S*/bin/)?"
)
_COMPARING_STAGE_PATTERN = re.compile(_STAGE_PREFIX + r"(\[\[?|test|[ef]?grep|rg|diff|cmp)\s")
_ASSIGNMENT_PATTERN = re.compile(r'\s*\w+="?')
_READING_STAGE_PATTERN = re.compile(
    _STAGE_PREFIX + r"(\[\[?|test|[ef]?grep|rg|cat|head|tail|wc|ls|stat|jq|echo|printf|touch|rm"
    r"|mkdir|git|sort|tr|cut|ruff|mypy|pyright|flake8|pylint|black|py_compile|eslint|prettier|tsc"
    r"|shellcheck|gofmt|cc|gcc|g\+\+|clang|rustc|javac)(\s|\)|$)"
)
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh")
_PROGRAM_SUFFIXES = (
    "",
    *_SHELL_SUFFIXES,
    ".py",
    ".js",
    ".mjs",
    ".cjs",
    ".ts",
    ".rb",
    ".pl",
    ".php",
)


@dataclass
class CommandFiles:
    """The files that a command uses, in either of two trees."""

    old_tree: Tree
    new_tree: Tree
    named_paths: set[str] = field(default_factory=set)  # named in the command itself
    matched_paths: set[str] = field(default_factory=set)  # matched by a glob in it
    script_paths: set[str] = field(default_factory=set)  # run by it, directly or not
    words: set[str] = field(default_factory=set)  # of the command and of its shell scripts
    _paths_by_name: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        for path in self.old_tree.entries.keys() | self.new_tree.entries.keys():
            self._paths_by_name[path.rpartition("/")[2]].append(path)

    def add_command(self, command: str, directory: str) -> None:
        """Add the files of `command`, which starts in `directory` of the trees."""
        for path, is_glob in self._find_used_paths(command, directory):
            (self.matched_paths if is_glob else self.named_paths).add(path)
            is_test = file_classification.is_test_case(path) and not self._is_shell_script(path)
            if not is_glob and not is_test and self._is_program(path):
                self._add_script(path, directory)

    def add_script_text(self, text: str, directory: str) -> None:
        """Add the scripts that `text` runs. It is a script or a recipe that the command runs.

        It may also run the code under test and the tests, so fewer files count than in a command.
        """
        for path, is_glob in self._find_used_paths(_COMMENT_PATTERN.sub("", text), directory):
            is_runner = self._is_shell_script(path) or (
                self._is_program(path) and _has_verification_name(path)
            )
            if is_runner and not is_glob and not file_classification.is_test_case(path):
                self._add_script(path, directory)

    def _add_script(self, path: str, directory: str) -> None:
        if path not in self.script_paths:
            self.script_paths.add(path)
            if len(self.script_paths) <= _MAX_FOLLOWED_SCRIPTS and self._is_shell_script(path):
                directories = f"{directory}/{PurePosixPath(path).parent}"
                self.add_script_text(self.old_tree.read_text(path), directories)

    def _find_used_paths(self, text: str, directory: str) -> Iterator[tuple[str, bool]]:
        """Yield each path that `text` uses, and whether only a glob matches it."""
        words = set(_split_words(text))
        self.words |= words
        # `cd` is not followed. A path matches if `text` or `directory` has each of its directories.
        directory_names = {name for word in (*words, directory) for name in word.split("/")}
        text = _QUOTED_TEXT_PATTERN.sub(lambda match: re.sub("[;&|]", " ", match[0]), text)
        for pipeline in _PIPELINE_SEPARATOR_PATTERN.split(text):
            stages = _STAGE_SEPARATOR_PATTERN.split(pipeline)
            if all(map(_READING_STAGE_PATTERN.match, stages)):
                continue
            is_compared = len(stages) > 1 and bool(
                _ASSIGNMENT_PATTERN.fullmatch(stages[0])
                or _COMPARING_STAGE_PATTERN.match(stages[-1])
                or (_COMPARING_STAGE_PATTERN.match(stages[0]) and "|" not in pipeline)
            )
            for word in _split_words(pipeline):
                for path in self._match_paths(word, directory_names):
                    is_subject = self._is_program(path) and not _has_verification_name(path)
                    if not (is_compared and is_subject):
                        yield path, "*" in word

    def _match_paths(self, word: str, directory_names: set[str]) -> Iterator[str]:
        pattern = word.rpartition("/")[2]
        names = filter_names(self._paths_by_name, pattern) if "*" in pattern else [pattern]
        for path in (path for name in names for path in self._paths_by_name.get(name, ())):
            *parents, _ = path.split("/")
            word_parent = word.rpartition("/")[0].rpartition("/")[2]
            is_literal_parent = re.fullmatch(r"\w[\w.-]*", word_parent) and word[0] not in "/~$"
            if directory_names.issuperset(parents) and (
                not is_literal_parent or parents[-1:] == [word_parent]
            ):
                yield path

    def _is_program(self, path: str) -> bool:
        is_executable = self.old_tree.is_executable(path) or self.new_tree.is_executable(path)
        has_suffix = PurePosixPath(path).suffix in _PROGRAM_SUFFIXES
        return (is_executable or has_suffix) and not file_classification.is_configuration(path)

    def _is_shell_script(self, path: str) -> bool:
        suffix = PurePosixPath(path).suffix
        return suffix in _SHELL_SUFFIXES or (not suffix and self.old_tree.is_executable(path))


def _has_verification_name(path: str) -> bool:
    return file_classification.has_verification_name(path.rpartition("/")[2])


def _split_words(text: str) -> Iterable[str]:
    """Return the words of `text` that could be paths, and the files of its Python modules."""
    modules = (name.replace(".", "/") for name in _MODULE_PATTERN.findall(text))
    return (
        *(word.replace("\\ ", " ").lstrip("@") or word for word in _WORD_PATTERN.findall(text)),
        *(quoted[1:-1] for quoted in _QUOTED_TEXT_PATTERN.findall(text) if " " in quoted),
        *(module + suffix for module in modules for suffix in (".py", "/__main__.py")),
    )
