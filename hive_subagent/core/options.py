"""The options of a subagent and of a run. The requests `start` and `continue` extend these."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from hive_subagent.core.field_types import (
    AbsolutePath,
    Allowance,
    BatchSize,
    Domain,
    JsonSchema,
    Name,
    NonBlankText,
    Port,
    RelativePath,
    ShortText,
    Text,
    ToolRule,
    VariableName,
)
from hive_subagent.core.validation import Request


@dataclass(frozen=True)
class OptionHelp:
    """The `--help` text of an option. Without one, `--help` shows the field's `description`."""

    text: str
    metavar: str = ""


class RunOptions(Request):
    """The options that `continue` can change for each run. None keeps the current value."""

    goal: Annotated[Text | None, OptionHelp("Prompt it again until it reports this met.")] = Field(
        None, description="It is prompted again until it signals this met"
    )
    max_turns: Annotated[int | None, OptionHelp("Bound on a goal's turns; 5 if not given.")] = (
        Field(
            None, ge=1, le=1000, description="Tries at goal and verify, not tool rounds. Default 5"
        )
    )
    verify: Annotated[Text | None, OptionHelp("Must exit 0 before it may finish.", "COMMAND")] = (
        Field(
            None,
            description="The project's whole check, in Bash. Must exit 0, with worktree on a"
            " clean checkout",
        )
    )
    max_cost_usd: Annotated[float | None, OptionHelp("Stop at this cost.", "USD")] = Field(
        None, gt=0, description="For each run. Default none"
    )
    timeout_s: Annotated[float | None, OptionHelp("Stop after this long.", "SECONDS")] = Field(
        None, gt=0
    )


class Access(Request):
    """The resources that a subagent may access. `continue` can extend them."""

    env: Annotated[dict[VariableName, Text], OptionHelp("NAME alone passes yours on.")] = Field(
        {}, max_length=200
    )
    read_dirs: Annotated[
        tuple[AbsolutePath, ...], OptionHelp("A directory or file it may read.", "PATH")
    ] = Field((), max_length=100, description="Readable besides dir")
    allowed_domains: Annotated[
        tuple[Domain, ...], OptionHelp("A host that its commands may reach.", "HOST")
    ] = Field((), max_length=100, description="Hosts its commands may reach")
    local_ports: Annotated[
        tuple[Port, ...], OptionHelp("A port on this machine that its commands may reach.", "PORT")
    ] = Field((), max_length=100, description="On localhost, e.g. a database")
    unix_sockets: Annotated[bool, OptionHelp("Allow Unix sockets, on Linux before 7.1.")] = False
    unprotected_paths: Annotated[
        tuple[AbsolutePath, ...],
        OptionHelp("An ignored path it may write with no checkpoint.", "PATH"),
    ] = Field((), max_length=100)


class SubagentOptions(Access):
    """The options that `start` sets for the lifetime of a subagent."""

    group: Annotated[Name | None, OptionHelp("A label to budget, list and wait by.", "NAME")] = (
        Field(None, description="Label for related tasks")
    )
    agent: Annotated[ShortText | None, OptionHelp("One of your Claude Code agents.", "NAME")] = (
        Field(None, description="A Claude Code agent's name")
    )
    mcp_servers: Annotated[
        tuple[ShortText, ...], OptionHelp("One of your MCP servers.", "NAME")
    ] = Field(
        (), max_length=100, description="Names of the user's; calls ask unless in allowed_tools"
    )
    fork: Annotated[
        Name | None, OptionHelp("Begin with a copy of that conversation.", "NAME|ID")
    ] = Field(
        None,
        description="Copy the conversation and branch of this subagent or session id"
        " ($CLAUDE_CODE_SESSION_ID)",
    )
    model: Annotated[ShortText | None, OptionHelp("As in Claude Code.", "NAME")] = None
    effort: Annotated[
        Literal["low", "medium", "high", "xhigh", "max"] | None,
        OptionHelp("low, medium, high, xhigh or max.", "LEVEL"),
    ] = None
    instructions: Text | None = Field(None, description="Added to its system prompt")
    permission_mode: Annotated[
        Literal["acceptEdits", "default", "manual", "plan", "dontAsk", "auto", "bypassPermissions"],
        OptionHelp("As in Claude Code; acceptEdits if not given.", "MODE"),
    ] = Field("acceptEdits", description="Leave it out, even unattended. dontAsk refuses edits")
    allowed_tools: Annotated[
        tuple[ToolRule, ...], OptionHelp("Such as 'Bash(git log:*)'.", "RULE")
    ] = Field((), max_length=100)
    disallowed_tools: Annotated[tuple[ToolRule, ...], OptionHelp("Always refused.", "RULE")] = (
        Field((), max_length=100)
    )
    read_only: Annotated[bool, OptionHelp("Let it change no file.")] = Field(
        False, description="With worktree it can still run tests"
    )
    worktree: Annotated[bool, OptionHelp("Give it a git worktree and branch of its own.")] = Field(
        False,
        description="Own clone, with dir's dependencies but not its uncommitted edits."
        " Its work is committed to hive/NAME",
    )
    base: Annotated[
        ShortText | None, OptionHelp("Start the worktree here, not at HEAD.", "REF")
    ] = Field(None, description="Where the worktree starts. Default HEAD")
    setup: Annotated[
        Text | None, OptionHelp("Run before the first turn, and in verify's copy.", "COMMAND")
    ] = Field(None, description="Bash run first, and before each check")
    setup_inputs: Annotated[
        tuple[RelativePath, ...], OptionHelp("Reuse setup until these files change.", "GLOB")
    ] = Field((), max_length=100, description="Globs; setup is reused until they change")
    cache_dirs: Annotated[
        tuple[RelativePath, ...], OptionHelp("An ignored directory kept between checks.", "PATH")
    ] = Field((), max_length=100, description="Kept between checks")
    max_parallel_checks: Annotated[
        int | None, OptionHelp("The most checks at once in its repository.")
    ] = Field(None, ge=1, le=1000)
    output_schema: Annotated[
        JsonSchema | None, OptionHelp("JSON Schema of the output that it must deliver.")
    ] = Field(None, description="JSON Schema for the `output` it must deliver")
    allow: Annotated[
        tuple[Allowance, ...],
        OptionHelp("Accept this in each of its merges, as merge does.", "WHAT"),
    ] = Field(
        (), max_length=10, description="check_changes if it must alter old tests or check scripts"
    )
    after: Annotated[
        tuple[Name, ...], OptionHelp("Start once this subagent has succeeded.", "NAME")
    ] = Field(
        (),
        max_length=1000,
        description="Earlier names. It starts on their work once they succeed (auto_merge: land)",
    )
    auto_merge: Annotated[bool, OptionHelp("Merge it once it succeeds.")] = Field(
        False, description="Merge itself on success. Needs worktree and verify"
    )
    into: Annotated[ShortText | None, OptionHelp("The branch to merge into.", "BRANCH")] = None
    squash: Annotated[bool, OptionHelp("Merge it as one ordinary commit.")] = False
    batch_size: Annotated[BatchSize, OptionHelp("Check and land this many branches at once.")] = 1
    pull_request: Annotated[bool, OptionHelp("Push it, and open a pull request.")] = Field(
        False, description="Push and open one, instead of a local merge"
    )
    review: Annotated[
        NonBlankText | None, OptionHelp("Instructions for a reviewer, who must approve.")
    ] = Field(None, description="Instructions for a reviewer; findings go back until it approves")
    review_agent: Annotated[
        ShortText | None, OptionHelp("The Claude Code agent to review as.", "NAME")
    ] = None
