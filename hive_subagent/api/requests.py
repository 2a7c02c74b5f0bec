"""The request model of each operation.

The MCP tools, the routes, their schemas and the options of the commands `start` and `continue` are
generated from these models. Clients receive each `description` and class docstring in the schemas.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.field_types import (
    AbsolutePath,
    Allowance,
    BatchSize,
    Cursor,
    Name,
    NonBlankText,
    Prompt,
    Seconds,
    ShortText,
    Text,
    build_text_validator,
)
from hive_subagent.core.options import Access, OptionHelp, RunOptions, SubagentOptions
from hive_subagent.core.run import MergeTarget
from hive_subagent.core.states import State
from hive_subagent.core.validation import Request


class Named(Request):
    name: Name


class Grouped(Request):
    group: Name


class _NameOrGroup(Request):
    name: Name | None = None
    group: Annotated[Name | None, OptionHelp("In place of a name.", "NAME")] = None

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        if bool(self.name) == bool(self.group):
            raise ValueError("give either name or group")
        return self


class _PromptRequest(Request):
    prompt: Prompt
    group_budget_usd: Annotated[
        float | None, OptionHelp("Cap what its whole group spends.", "USD")
    ] = Field(None, gt=0, description="Cap on its group's total spending")
    wait_s: Seconds = Field(0, description="Reply when it settles, or after this long")


class Continue(Access, RunOptions, _PromptRequest, _NameOrGroup):
    onto: Annotated[ShortText | None, OptionHelp("Merge this into its worktree first.", "REF")] = (
        Field(None, description="Branch merged into its worktree first")
    )


class Start(SubagentOptions, RunOptions, _PromptRequest, Named):
    dir: AbsolutePath = Field(description="Absolute path to work in")
    dry_run: Annotated[bool, OptionHelp("Show the launch, and start nothing.")] = False

    def check_option_consistency(self) -> None:
        """Raise InvalidInputError if an option lacks or contradicts another.

        This is separate from `parse`, since a project's defaults may supply the missing option.
        """
        if self.base and not self.worktree:
            raise InvalidInputError("base is where a worktree starts; add worktree: true.")
        if self.read_only and self.permission_mode == "bypassPermissions":
            raise InvalidInputError(
                "read_only cannot be enforced with bypassPermissions; omit one."
            )
        if self.group_budget_usd and not self.group:
            raise InvalidInputError("group_budget_usd caps a group; add group.")
        for option in ("auto_merge", "pull_request", "review"):
            if getattr(self, option) and (self.read_only or not self.worktree):
                fix = "omit read_only" if self.read_only else "add worktree: true"
                raise InvalidInputError(f"{option} needs a branch with its work; {fix}.")
        if self.auto_merge and not (self.verify or "").strip():
            raise InvalidInputError("auto_merge merges only checked work; add verify.")
        if self.review_agent and not self.review:
            raise InvalidInputError("review_agent needs instructions; add review.")

    @property
    def options(self) -> SubagentOptions:
        explicit_fields = self.model_fields_set & SubagentOptions.model_fields.keys()
        return SubagentOptions.model_construct(
            **{key: getattr(self, key) for key in explicit_fields}
        )


class Status(Request):
    name: Name | None = None
    detail: Literal["summary", "full"] = "summary"
    dir: AbsolutePath | None = Field(None, description="Only those started in or under it")
    group: Name | None = None
    state: State | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: Cursor = Field(0, ge=0)


class Wait(Request):
    names: tuple[Name, ...] = Field((), max_length=1000)
    group: Name | None = None
    until: Literal["any", "all", "idle"] = Field(
        "any", description="all: or one asks. idle: none can go on without you"
    )
    timeout_s: Seconds = 600

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        if bool(self.names) == bool(self.group):
            raise ValueError("give either names or group")
        return self

    @property
    def is_blocking(self) -> bool:
        return self.timeout_s > 0


class Interrupt(_NameOrGroup):
    force: bool = Field(False, description="Skip the grace period")


class Approve(Named):
    request: ShortText = Field(description="approval.request")
    allow: bool
    remember: bool = Field(False, description="Allow the same request from now on")
    reason: Text = Field("", description="Shown to the subagent")
    wait_s: Seconds = 0


class Log(Named):
    cursor: Cursor | None = Field(None, description="0, or a reply's `cursor` or `older`")
    limit: int = Field(50, ge=1, le=1000)


class Remove(_NameOrGroup):
    force: bool = Field(False, description="Discard unmerged work")
    # Copied from an error's JSON, which a model does not see. `force` then discards only the work
    # that the error listed.
    at_stake_id: SkipJsonSchema[ShortText | None] = None


class Merge(Request):
    names: tuple[Name, ...] = Field((), max_length=1000)
    group: Name | None = None
    into: ShortText | None = Field(None, description="Branch; default HEAD")
    squash: bool = False
    message: Annotated[str, build_text_validator(16_000, allow_blank=False)] | None = Field(
        None, description="Commit message, for one name"
    )
    batch_size: BatchSize | None = Field(None, description="Branches per check and commit")
    pull_request: bool = False
    allow: tuple[Allowance, ...] = Field((), max_length=10)
    force: bool = Field(False, description="Allow all")
    wait_s: Seconds = 0

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if bool(self.names) == bool(self.group):
            raise ValueError("give either names or group")
        if self.message and len(set(self.names)) != 1:
            raise ValueError("message applies to one commit; give one name, or omit message")
        return self

    def apply_start_options(self, options: SubagentOptions, target: MergeTarget | None) -> Self:
        """Return this request with defaults from the `start` that set `options` and `target`."""
        names = {"squash", "batch_size", "pull_request"} - self.model_fields_set
        defaults = {name: getattr(options, name) for name in names}
        into = self.into or (target.branch if target else options.into)
        return self.model_copy(update={**defaults, "into": into})


class Diff(Named):
    path: Annotated[str, build_text_validator(4000)] = Field(
        "", description="Only this file or directory"
    )
    cursor: Cursor = Field(0, ge=0, description="0, or a reply's `cursor`")
    limit: int = Field(200, ge=1, le=1000, description="The most files in a page")
    full: bool = Field(False, description="Include patches of any length")


class Restore(Named):
    paths: tuple[ShortText, ...] = Field(
        (), max_length=1000, description="Only these files or directories"
    )
    run: int | None = Field(None, ge=1, lt=2**31, description="Go back to before this run")
    undo: bool = Field(False, description="Put back what the last restore overwrote")
    state: int | None = Field(None, ge=1, lt=2**31, description="Return to this saved state")
    force: bool = Field(False, description="Also rewind later commits that conflict")
    discard: bool = Field(False, description="On a full disk, lose files that cannot be saved")
    dry_run: bool = Field(False, description="List what would change, and change nothing")

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        if sum(map(bool, (self.run, self.undo, self.state))) > 1:
            raise ValueError("run, undo and state each name a checkpoint; pass only one")
        return self


class Shutdown(Request):
    drain_s: Seconds = Field(0, description="How long running work may take to finish")
    resume: bool = Field(False, description="The next start continues the interrupted runs")


class GoalReached(Request):
    summary: NonBlankText = Field(
        description="Your report, for the parent and later tasks."
        " Its first line becomes your commit's subject"
    )
    output: Any = None


class NeedHelp(Request):
    question: NonBlankText
