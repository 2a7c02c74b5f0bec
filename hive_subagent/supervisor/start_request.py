"""Resolves a `start` request before it reaches a host: project defaults and the fork source."""

import itertools
from typing import Any

from hive_subagent.api.requests import Start
from hive_subagent.config import Settings
from hive_subagent.core.errors import ConflictError, InvalidInputError, NotFoundError
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.home import Home, expand_path
from hive_subagent.project_config import ProjectConfig, load_project_config
from hive_subagent.supervisor.store import Store

_SESSION_ID_LENGTH = 36
# These need a branch with work on it.
_BRANCH_OPTIONS = ("auto_merge", "pull_request", "review", "review_agent")


def get_project_defaults(request: Start, settings: Settings) -> dict[str, Any]:
    """Return the project defaults for the options that `request` does not set.

    `settings.projects` overrides the project's file, and a directory overrides its ancestors.
    Raises InvalidInputError if that file is invalid.
    """
    options: dict[str, Any] = {}
    for layer in _list_option_layers(request, settings, _load_project_config(request, settings)):
        options = _drop_overridden_options(options, layer) | layer
    return {name: value for name, value in options.items() if name not in request.model_fields_set}


def list_project_notes(request: Start, settings: Settings) -> tuple[str, ...]:
    """Return a note if the project's file has keys that would apply to `request` with trust.

    `request` is the parent's, without defaults.
    """
    config = _load_project_config(request, settings)
    _, *overriding_layers = _list_option_layers(request, settings, config)
    keys = set(config.ignored_keys).difference(*overriding_layers)
    return (config.describe_ignored_keys(keys),) if keys else ()


def apply_project_defaults(request: Start, settings: Settings) -> Start:
    """Return `request` with defaults applied. Raises InvalidInputError if the result is invalid."""
    if defaults := get_project_defaults(request, settings):
        request = Start.parse(defaults | request.model_dump(exclude_unset=True))
    request.check_option_consistency()
    if request.permission_mode == "bypassPermissions" and not settings.allow_bypass:
        raise InvalidInputError(
            "bypassPermissions needs the operator's allow_bypass. Choose another mode."
        )
    return request


def check_name_available(request: Start, store: Store) -> None:
    """Raise ConflictError, suggesting an unused name, if `request.name` is in use."""
    if not (agent := store.find_subagent(request.name)):
        return
    candidates = (f"{agent.name[:56]}-{number}" for number in itertools.count(2))
    unused_name = next(name for name in candidates if not store.find_subagent(name))
    project_directory = agent.location.project_directory
    if project_directory != str(expand_path(request.dir)):
        raise ConflictError(
            f"{agent.name!r} is taken by a subagent of another project, {project_directory}."
            f" Start as {unused_name!r}."
        )
    raise ConflictError(
        f"{agent.name!r} is taken by a subagent in {project_directory} that is"
        f" {agent.run.state}. Continue it, or start as {unused_name!r}."
    )


def resolve_fork_source(request: Start, store: Store) -> tuple[Start, WorkLocation | None]:
    """Return `request` with `fork` resolved to a session id, and the source subagent's location.

    The location is None unless `fork` is the name of a subagent.
    """
    if not request.fork:
        return request, None
    if not (source := store.find_subagent(request.fork)):
        if len(request.fork) != _SESSION_ID_LENGTH:
            raise NotFoundError(
                f"fork: no subagent is named {request.fork!r}. Call status to list them."
            )
        return request, None
    if not source.has_model_output:
        raise ConflictError(f"{source.name!r} has no conversation to fork yet. Wait for it.")
    return request.model_copy(update=_get_inherited_options(request, source)), source.location


def _load_project_config(request: Start, settings: Settings) -> ProjectConfig:
    return load_project_config(expand_path(request.dir), settings, Home.from_environment())


def _list_option_layers(
    request: Start, settings: Settings, config: ProjectConfig
) -> list[dict[str, Any]]:
    """Return the options from each source, in ascending order of precedence."""
    projects = {expand_path(path): options for path, options in settings.projects.items()}
    directory = expand_path(request.dir)
    paths = (*reversed(directory.parents), directory)
    project_options = config.options
    if "verify" in config.ignored_keys:
        project_options = _drop_overridden_options(project_options, {"verify": ""})
    return [
        project_options,
        *(projects[path] for path in paths if path in projects),
        {name: getattr(request, name) for name in request.model_fields_set},
    ]


def _drop_overridden_options(options: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without those that lose their meaning under the overriding `layer`."""
    merged = options | layer
    names: list[str] = []
    if layer.get("worktree") is False:
        names += ("base", "cache_dirs", "setup_inputs", *_BRANCH_OPTIONS)
    if layer.get("read_only"):
        names += _BRANCH_OPTIONS
    if merged.get("read_only") and layer.get("worktree") is False:
        names += ("setup", "verify")  # they were written for a directory that they can change
    if "verify" in layer and not layer["verify"].strip():
        names.append("auto_merge")
    if merged.get("setup") != options.get("setup"):
        names.append("setup_inputs")
    return {name: value for name, value in options.items() if name not in names}


def _get_inherited_options(request: Start, source: Subagent) -> dict[str, Any]:
    options: dict[str, Any] = {"fork": source.session_id}
    if not request.model and source.options.model:  # another model would miss the prompt cache
        options["model"] = source.options.model
    if request.worktree and not request.base and source.location.worktree:
        options["base"] = source.location.worktree.branch
    return options
