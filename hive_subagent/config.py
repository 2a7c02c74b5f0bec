"""Settings. Flags override environment variables, which override `config.toml`."""

import difflib
import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    SecretStr,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from hive_subagent.api.requests import Start
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.field_types import AbsolutePath, Domain, VariablePattern
from hive_subagent.core.records import Limits
from hive_subagent.core.validation import format_validation_errors, list_validation_errors


def _parse_list(value: Any) -> Any:
    """Parse the value of an environment variable as a JSON array or a comma-separated list."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _reject_reserved_server_name(servers: dict[str, Any]) -> dict[str, Any]:
    if "hive" in servers:
        raise ValueError("the name 'hive' belongs to the signal tools; choose another")
    return servers


def validate_start_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options`. Raises ValueError unless they are valid defaults for `start`."""
    if forbidden_keys := options.keys() & {"name", "prompt", "dir", "dry_run", "fork"}:
        raise ValueError(f"{min(forbidden_keys)} belongs to a single start; remove it")
    try:
        Start.parse({"name": "a", "prompt": "p", "dir": "/", **options})
    except InvalidInputError as error:
        raise ValueError(error.message.removesuffix(".")) from None
    return options


_LIST_PARSER = BeforeValidator(_parse_list)


class ForgeSettings(BaseModel):
    """How to reach the forge for the remotes on one host."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    type: Literal["github", "gitea"]
    url: str | None = Field(default=None, pattern=r"^https?://[^/@\s?#]+(/[^\s?#]*)?$")
    token_command: SecretStr | None = None  # it may contain the token itself


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HIVE_SUBAGENT_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )

    port: int = Field(default=8747, ge=0, le=65535)
    bind: str = Field(default="127.0.0.1", min_length=1)
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, _LIST_PARSER] = ()
    allowed_origins: Annotated[tuple[str, ...], NoDecode, _LIST_PARSER] = ()

    claude: str | None = None
    self_test: bool = True
    work_dir: AbsolutePath | None = None
    mcp_servers: Annotated[
        dict[str, dict[str, Any]], AfterValidator(_reject_reserved_server_name)
    ] = {}
    projects: dict[
        AbsolutePath, Annotated[dict[str, Any], AfterValidator(validate_start_options)]
    ] = {}
    forges: dict[str, ForgeSettings] = {}

    sandbox: Literal["auto", "required", "off", "external"] = "auto"
    allow_bypass: bool = False
    trusted_dirs: Annotated[tuple[AbsolutePath, ...], NoDecode, _LIST_PARSER] = ()
    allowed_domains: Annotated[tuple[Domain, ...], NoDecode, _LIST_PARSER] = ()
    read_dirs: Annotated[tuple[AbsolutePath, ...], NoDecode, _LIST_PARSER] = ()
    pass_env: Annotated[tuple[VariablePattern, ...], NoDecode, _LIST_PARSER] = ()

    max_running: int = Field(default=8, ge=1)
    max_queued: int = Field(default=1000, ge=0)
    linger_s: float = Field(default=300, ge=0)
    spare: bool = True
    max_cost_usd: PositiveFloat | None = None
    max_daily_usd: PositiveFloat = 100
    timeout_s: PositiveFloat | None = None
    approval_timeout_s: PositiveFloat = 1800
    command_timeout_s: PositiveFloat = 1800
    background_timeout_s: PositiveFloat = 1800
    stall_s: PositiveFloat = 60
    max_retries: int = Field(default=4, ge=0, le=20)
    retry_s: PositiveFloat = 5
    on_restart: Literal["stop", "resume"] = "stop"

    max_checkpoint_mb: int = Field(default=5000, ge=0)
    min_free_disk_mb: int | None = Field(default=None, ge=0)
    keep_days: PositiveFloat = 30
    max_history: int = Field(default=20_000, ge=1)
    max_journal_mb: int = Field(default=512, ge=1)

    notify_socket: AbsolutePath | None = None
    notify_command: str | None = None

    ray_address: str | None = None
    ray_cpus: float = Field(default=1, ge=0)
    ray_memory_mb: int = Field(default=1024, ge=0)

    @property
    def limits(self) -> Limits:
        return Limits(self.max_cost_usd, self.timeout_s, self.max_retries, self.retry_s)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # the file's values arrive as arguments


def load_settings(path: Path, flags: dict[str, Any] | None = None) -> Settings:
    """Load the file at `path`, then apply environment variables and `flags`.

    Raises InvalidInputError, which names the invalid key or line.
    """
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InvalidInputError(f"{path} does not load: {error}.") from None
    for key in values.keys() - Settings.model_fields.keys():
        suggestions = difflib.get_close_matches(key.lower(), Settings.model_fields, n=1)
        hint = f"Did you mean {suggestions[0]!r}?" if suggestions else "Remove it."
        raise InvalidInputError(f"{path} has the unknown key {key!r}. {hint}")
    try:
        return Settings(**values).model_copy(update=flags)
    except (ValidationError, SettingsError) as error:
        if isinstance(error, ValidationError):
            reason = format_validation_errors(list_validation_errors(error))
        else:
            reason = f"{error}."
        hint = f"Correct it in {path} or its HIVE_SUBAGENT_ variable."
        raise InvalidInputError(f"{reason} {hint}") from None


class Config:
    """The current settings: the last ones that loaded successfully."""

    def __init__(self, path: Path, flags: dict[str, Any] | None = None) -> None:
        self._path, self._flags = path, flags
        self.settings = load_settings(path, flags)
        self.error: str | None = None

    def reload(self) -> None:
        """Load the settings again. On InvalidInputError, keep them, set `error` and re-raise."""
        try:
            self.settings, self.error = load_settings(self._path, self._flags), None
        except InvalidInputError as error:
            self.error = error.message
            raise
