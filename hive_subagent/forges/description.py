"""The title and body of a pull request."""

import re
from itertools import pairwise

from hive_subagent.core import commit_messages
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.references import neutralize_references
from hive_subagent.core.text import (
    format_truncated_list,
    get_first_line,
    strip_credentials,
    truncate_middle,
)
from hive_subagent.forges.interface import Description
from hive_subagent.forges.sanitize import neutralize_markdown

MAX_TITLE_LENGTH = 200
MAX_SECTION_LENGTH = 15_000  # GitHub accepts a body of 65,536 characters
_FRONT_MATTER_PATTERN = re.compile(r"(?s)\A---\n.*?\n---\n")
# It also matches comments and code blocks, so that a heading within one is skipped.
_HEADING_PATTERN = re.compile(r"(?ms)<!--.*?-->|^```.*?^```|^#{1,6} +(?P<title>[^\n]*)")
_REPORT_HEADING_PATTERN = re.compile(r"(?i)descri|summary|overview|\bwhat\b|^(proposed )?changes")
_CHECKS_HEADING_PATTERN = re.compile(r"(?i)\btest|verif|validat")


def build_description(agent: Subagent, template: str) -> Description:
    """Describe the work of `agent`, within the repository's `template` if that is not empty."""
    work_report = commit_messages.get_work_report(agent)
    spec = get_merge_spec(agent)
    # `work_report` is truncated for commit messages. `spec.report` may be that of a later run.
    report = spec.report.strip() if spec.report.strip().startswith(work_report) else work_report
    report = truncate_middle(neutralize_markdown(report), MAX_SECTION_LENGTH)
    title = neutralize_markdown(commit_messages.extract_subject(agent, work_report))
    commit_body = neutralize_markdown(work_report)
    trailer = neutralize_references(f"Subagent: {agent.name}")
    if spec.message:  # it is the parent's text, which may close an issue on purpose
        title, _, commit_body = spec.message.strip().partition("\n")
        report = f"{truncate_middle(commit_body.strip(), MAX_SECTION_LENGTH)}\n\n{report}".strip()
    return Description(
        get_first_line(title, MAX_TITLE_LENGTH),
        fill_template(template, report, _describe_checks(agent)),
        f"{commit_body.strip()}\n\n{trailer}".strip(),
    )


def fill_template(template: str, report: str, checks: str) -> str:
    """Add `report` and `checks` to the matching sections of `template`, or else before it."""
    template = template.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")
    template = _FRONT_MATTER_PATTERN.sub("", template)[:MAX_SECTION_LENGTH]
    headings = [match for match in _HEADING_PATTERN.finditer(template) if match["title"]]
    offsets = [0, *(heading.start() for heading in headings), len(template)]
    preamble, *sections = (template[start:end].strip() for start, end in pairwise(offsets))
    titles = [heading["title"] for heading in headings]
    unplaced_texts: list[str] = []
    for text, pattern, default_heading in (
        (checks, _CHECKS_HEADING_PATTERN, "## What was checked\n\n"),
        (report, _REPORT_HEADING_PATTERN, ""),
    ):
        index = next((index for index, title in enumerate(titles) if pattern.search(title)), None)
        if index is None:
            unplaced_texts.insert(0, default_heading + text)
        else:
            sections[index] += f"\n\n{text}"
            titles[index] = ""
    return "\n\n".join(filter(None, [*unplaced_texts, preamble, *sections]))


def _describe_checks(agent: Subagent) -> str:
    lines = ["- No verify command was set, so nothing was run."]
    if command := strip_credentials(agent.run.spec.verify):
        indented_command = "\n".join(f"      {line}" for line in command[:2000].splitlines())
        lines = [f"- This passed on a clean checkout:\n\n{indented_command}\n"]
    if agent.check_files:
        paths = format_truncated_list(agent.check_files, 20)
        lines.append(f"- It changes files of that check: {paths}")
    if agent.is_approved:
        lines.append("- A second model reviewed and approved it.")
    lines.append(f"- A model wrote this change, as the subagent {agent.name}.")
    return neutralize_markdown("\n".join(lines))
