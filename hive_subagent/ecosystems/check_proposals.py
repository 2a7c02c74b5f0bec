"""Proposes checks for a project, and judges from a check's output whether it ran tests."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hive_subagent.ecosystems.base import CheckProposal, Ecosystem
from hive_subagent.ecosystems.file_classification import is_test_case
from hive_subagent.ecosystems.project_files import PARSE_ERRORS
from hive_subagent.ecosystems.registry import ECOSYSTEMS, collect_values

_COLOR_PATTERN = re.compile(r"\x1b\[[\d;]*m|\r")
_TEST_RUN_PATTERNS = (
    *collect_values(lambda ecosystem: ecosystem.test_run_patterns),
    r"^ok [1-9]",  # the Test Anything Protocol
)
_EMPTY_RUN_PATTERNS = collect_values(lambda ecosystem: ecosystem.empty_test_run_patterns)


class ProposalGroup(NamedTuple):
    """The alternative checks of one of a project's languages, the most likely first."""

    proposals: list[CheckProposal]
    has_tests: bool  # judged by the names of its source files


def propose_checks(root: Path, tracked_paths: Collection[str]) -> list[ProposalGroup]:
    """Return the usual checks for the repository `root`, those of its main language first."""

    def list_sources(ecosystem: Ecosystem) -> list[str]:
        return [path for path in tracked_paths if path.endswith(ecosystem.source_suffixes)]

    groups = []
    for ecosystem in sorted(ECOSYSTEMS, key=lambda ecosystem: -len(list_sources(ecosystem))):
        with suppress(*PARSE_ERRORS):  # its tools could not read that manifest either
            if proposals := list(ecosystem.propose_checks(root, tracked_paths)):
                sources = list_sources(ecosystem)
                has_tests = ecosystem.has_inline_tests or any(map(is_test_case, sources))
                groups.append(ProposalGroup(proposals, has_tests))
    return groups


def combine_proposals(proposals: Sequence[CheckProposal]) -> CheckProposal:
    """Return the check that runs all `proposals` in one checkout."""
    installs = [proposal for proposal in proposals if proposal.setup]
    inputs = (path for proposal in installs for path in proposal.setup_inputs)
    has_known_inputs = all(proposal.setup_inputs for proposal in installs)
    return CheckProposal(
        " && ".join(proposal.verify for proposal in proposals),
        " && ".join(dict.fromkeys(proposal.setup for proposal in installs)),
        tuple(dict.fromkeys(inputs)) if has_known_inputs else (),
        fails_without_tests=True,
    )


def shows_test_run(output: str) -> bool:
    """Return whether `output` has a known test runner's report of at least one test."""
    return _matches_any(_TEST_RUN_PATTERNS, output)


def shows_empty_test_run(output: str) -> bool:
    """Return whether a test runner reports in `output` that it found none, and no other ran any."""
    return _matches_any(_EMPTY_RUN_PATTERNS, output) and not shows_test_run(output)


def _matches_any(patterns: Collection[str], output: str) -> bool:
    plain_output = _COLOR_PATTERN.sub("", output)
    return any(re.search(pattern, plain_output, re.MULTILINE) for pattern in patterns)
