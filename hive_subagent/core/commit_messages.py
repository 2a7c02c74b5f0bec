"""The messages of the commits that the daemon creates: a subject, a body and trailers."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from hive_subagent.core import references
from hive_subagent.core.merge_transitions import get_allowances, get_merge_spec
from hive_subagent.core.outcomes import GoalReached, SuccessOutcome
from hive_subagent.core.records import Subagent

MAX_SUBJECT_LENGTH = 72
# Names the branch tip that a squash commit copies. Git's own history does not record that.
SQUASH_TRAILER = "Squashed-commit"
UNFINISHED_PREFIX = "WIP: "

_BODY_WIDTH = 72
_MAX_BODY_LENGTH = 4_000
_MAX_LISTED_SUBJECTS = 50
_MIN_ANSWER_WORDS = 3  # a shorter final answer, such as "All done.", describes nothing
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MARKUP_PATTERN = re.compile(r"^\s*(?:(?:#+|[>*-])\s+)*(?:\*\*(.+?)\*\*)?")
_LIST_MARKER_PATTERN = re.compile(r"\s*(?:[*-]|\d+\.)\s+|\s*")
_SENTENCE_END_PATTERN = re.compile(r"(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!]\s+|。")
_CLAUSE_END_PATTERN = re.compile(r"[,;]\s|\s[-\N{EN DASH}\N{EM DASH}(]|[\N{FULLWIDTH COMMA}、]")
_TRAILING_CONNECTIVES_PATTERN = re.compile(
    r"(?:\s+(?:a|an|and|as|at|by|for|from|in|into|of|on|or|so|that|the|to|with))+$"
)
_TRAILER_PATTERN = re.compile(r"[\w-]+: \S.*")


class BranchSummary(NamedTuple):
    """The arguments of `build_merge_messages`, for one member of a batch."""

    agent: Subagent
    subjects: Sequence[str]
    squashed_tip: str


def get_run_report(agent: Subagent, success: SuccessOutcome) -> str:
    """Return the text that describes the work of a successful run."""
    if isinstance(success, GoalReached):
        return _truncate_words(success.summary, _MAX_BODY_LENGTH)
    if len(agent.run.answer.split(maxsplit=_MIN_ANSWER_WORDS)) >= _MIN_ANSWER_WORDS:
        return _truncate_words(agent.run.answer, _MAX_BODY_LENGTH)
    return _describe_task(agent)


def build_run_message(agent: Subagent, success: SuccessOutcome | None) -> str:
    """Return the message of a run's commit. `success` is None if the run did not succeed."""
    if success:
        report = get_run_report(agent, success)
        return _format_report(agent, report, extract_subject(agent, report))
    subject = _shorten_subject(UNFINISHED_PREFIX + extract_subject(agent, _describe_task(agent)))
    body = f"Run {agent.run.number} ended before its work was finished."
    return _finalize_message(agent, f"{subject}\n\n{body}")


def build_merge_messages(agent: Subagent, subjects: Sequence[str], squashed_tip: str) -> list[str]:
    """Return the messages for a merge or squash commit, in the order to offer them to the hook.

    `subjects` are those of the branch's commits, oldest first. `squashed_tip` is empty for a
    merge commit.
    """
    merge_spec = get_merge_spec(agent)
    if merge_spec.message:
        return [_finalize_message(agent, merge_spec.message, squashed_tip)]
    subjects, report = _filter_finished_subjects(subjects), get_work_report(agent)
    # If the model wrote its own commits, their subjects may follow a convention that reports lack.
    candidates = dict.fromkeys(filter(None, [extract_subject(agent, report), *subjects[:1]]))
    return [
        _format_report(agent, report, subject, subjects, squashed_tip) for subject in candidates
    ]


def build_batch_messages(members: Sequence[BranchSummary]) -> list[str]:
    """Return the messages for one commit that merges all `members`, in the order to offer."""
    work_subjects = [extract_subject(agent, get_work_report(agent)) for agent, *_ in members]
    names = [member.agent.name for member in members]
    entries = (f"* {name}: {subject}" for name, subject in zip(names, work_subjects, strict=True))
    body = _wrap_lines("\n".join(entries))
    trailers = [
        line for agent, _, squashed_tip in members for line in _list_trailers(agent, squashed_tip)
    ]
    description = f"{', '.join(names[:-1])} and {names[-1]}"
    if len(f"chore: merge {description}") > MAX_SUBJECT_LENGTH:
        description = f"the work of {len(names)} subagents"
    # The last two may follow a convention of the project that no generated subject does.
    subjects = [f"Merge {description}", f"chore: merge {description}", work_subjects[0]]
    subjects += _filter_finished_subjects(members[0].subjects)[:1]
    footer = "\n".join(trailers)
    return [f"{subject}\n\n{body}\n\n{footer}\n" for subject in dict.fromkeys(subjects)]


def build_update_messages(agent: Subagent, ref: str, branch: str) -> list[str]:
    """Return the messages for merging `ref` into `branch`, in the order to offer to the hook."""
    body = _wrap_lines(f"Bring {branch} up to date with {ref}.")
    subjects = f"Merge {ref} into {branch}", f"chore: merge {ref} into {branch}"
    return [
        _finalize_message(agent, f"{_shorten_subject(subject)}\n\n{body}") for subject in subjects
    ]


def _format_report(
    agent: Subagent, report: str, subject: str, subjects: Sequence[str] = (), squashed_tip: str = ""
) -> str:
    report = _CONTROL_CHARACTER_PATTERN.sub("", report).strip()
    first_line, _, remainder = report.partition("\n")
    body = remainder.strip("\n") if _strip_markup(first_line) == subject else report
    bullets = [f"* {entry}" for entry in subjects[:_MAX_LISTED_SUBJECTS] if entry != subject]
    body = "\n\n".join(filter(None, [body, "\n".join(bullets)]))
    body = body or f"The task was: {_get_task(agent)}"
    return _finalize_message(agent, f"{subject}\n\n{_wrap_lines(body)}", squashed_tip)


def _finalize_message(agent: Subagent, message: str, squashed_tip: str = "") -> str:
    """Return `message` sanitized, and with its trailers."""
    message = _CONTROL_CHARACTER_PATTERN.sub("", message).strip()
    trailers = _list_trailers(agent, squashed_tip)
    # Git reads trailers only from the last paragraph, so extend one that is already there.
    head, _, last_paragraph = message.rpartition("\n\n")
    has_trailers = head and all(map(_TRAILER_PATTERN.fullmatch, last_paragraph.split("\n")))
    message += ("\n" if has_trailers else "\n\n") + "\n".join(trailers) + "\n"
    return message if _may_keep_references(agent) else references.neutralize_references(message)


def _may_keep_references(agent: Subagent) -> bool:
    """Return False if the commits of `agent` are to be pushed, with no consent to references."""
    merge_spec = agent.run.merge
    is_pushed = (merge_spec or agent.options).pull_request
    return not is_pushed or "commit_references" in get_allowances(agent, merge_spec)


def _list_trailers(agent: Subagent, squashed_tip: str) -> list[str]:
    squash_trailers = [f"{SQUASH_TRAILER}: {squashed_tip}"] if squashed_tip else []
    return [f"Subagent: {agent.name}", *squash_trailers]


def _filter_finished_subjects(subjects: Sequence[str]) -> list[str]:
    return [subject for subject in subjects if not subject.startswith(UNFINISHED_PREFIX)]


def get_work_report(agent: Subagent) -> str:
    """Return the text that describes all the work that the merge of `agent` delivers."""
    merge_spec = get_merge_spec(agent)
    run_report = _truncate_words(merge_spec.report, _MAX_BODY_LENGTH)
    return merge_spec.work_report or run_report or _describe_task(agent)


def _get_task(agent: Subagent) -> str:
    """Return the first line of the first prompt, without a final word that was truncated."""
    task = agent.task.rpartition(" ")[0] if agent.task.endswith("…") else agent.task
    return task or _get_default_subject(agent)


def _describe_task(agent: Subagent) -> str:
    is_follow_up = agent.work_report or agent.last_merge
    return f"Follow up on: {_get_task(agent)}" if is_follow_up else _get_task(agent)


def _get_default_subject(agent: Subagent) -> str:
    return f"Apply the work of {agent.name}"


def extract_subject(agent: Subagent, report: str) -> str:
    """Return the first sentence of `report`, skipping a single word such as "Done" or "Summary"."""
    lines = map(_strip_markup, _CONTROL_CHARACTER_PATTERN.sub("", report).split("\n"))
    sentences = [part for line in lines for part in _SENTENCE_END_PATTERN.split(line) if part]
    descriptive_sentences = (
        sentence for sentence in sentences if " " in sentence or not sentence.isascii()
    )
    subject = _shorten_subject(next(descriptive_sentences, sentences[0] if sentences else ""))
    return subject or _get_default_subject(agent)


def _strip_markup(line: str) -> str:
    return " ".join(_MARKUP_PATTERN.sub(r"\1", line, count=1).split()).rstrip(".!:")


def _shorten_subject(subject: str) -> str:
    """Truncate `subject` to MAX_SUBJECT_LENGTH at a clause boundary, or else a word boundary."""
    if len(subject) <= MAX_SUBJECT_LENGTH:
        return subject
    matches = _CLAUSE_END_PATTERN.finditer(subject, 0, MAX_SUBJECT_LENGTH + 2)
    clause_ends = [match.start() for match in matches]
    if clause_ends and clause_ends[-1] >= MAX_SUBJECT_LENGTH // 2:
        return subject[: clause_ends[-1]]
    whole_words = _truncate_words(subject, MAX_SUBJECT_LENGTH)
    return _TRAILING_CONNECTIVES_PATTERN.sub("", whole_words).rstrip(",;:")


def _truncate_words(text: str, limit: int) -> str:
    """Return at most `limit` characters of `text`, ending at a word boundary."""
    text = text.strip()
    if len(text) <= limit:
        return text
    whole_words = re.match(r"(?s).*(?=[\s。、\N{FULLWIDTH COMMA}])", text[: limit + 1])
    return whole_words[0].rstrip() if whole_words else ""


def _wrap_lines(text: str) -> str:
    """Wrap each line at _BODY_WIDTH. Code blocks and long words, such as URLs, stay intact."""
    lines, is_in_code_block = [], False
    for line in text.split("\n"):
        is_in_code_block ^= line.lstrip().startswith("```")
        if is_in_code_block or len(line) <= _BODY_WIDTH:
            lines.append(line.rstrip())
            continue
        marker = _LIST_MARKER_PATTERN.match(line)
        lines += textwrap.wrap(
            line,
            _BODY_WIDTH,
            subsequent_indent=" " * (marker.end() if marker else 0),
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)
