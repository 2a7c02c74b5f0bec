"""The named environments and the configuration of conda, mamba and pixi."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from hive_subagent.core.text import strip_credentials
from hive_subagent.ecosystems.base import ConfigCopy
from hive_subagent.ecosystems.config_filter import ConfigFilter, read_config_file
from hive_subagent.fs import text_files

ENVIRONMENT_FILE_NAMES = ("environment.yml", "environment.yaml")

_NAME_PATTERN = re.compile(r"""^\ufeff?name:\s*["']?(\w[\w.+-]*)""", re.MULTILINE)
_PUBLIC_KEY_PATTERN = re.compile(r"\w*channels|channel_(alias|priority)|ssl_verify|offline")
_CHANNEL_TOKEN_PATTERN = re.compile(r"/t/[\w-]+(?=/)")
_PIXI_CONFIG_FILTER = ConfigFilter("default-channels")


def find_named_environment(project_directory: Path, env: Mapping[str, str]) -> Path | None:
    """Return the installed environment that the project's environment file names."""
    texts = map(
        text_files.read_regular_file, map(project_directory.joinpath, ENVIRONMENT_FILE_NAMES)
    )
    if not (match := _NAME_PATTERN.search("\n".join(texts))):
        return None
    # conda and mamba list each environment here when they create it.
    prefixes = list(
        map(Path, read_config_file(Path.home() / ".conda/environments.txt").split("\n"))
    )
    if root_prefix := env.get("MAMBA_ROOT_PREFIX"):
        prefixes.append(Path(root_prefix, "envs", match[1]))
    named_prefixes = (prefix for prefix in prefixes if prefix.name == match[1])
    return next((prefix for prefix in named_prefixes if (prefix / "conda-meta").is_dir()), None)


def list_config_copies(config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
    """Implement `Ecosystem.list_config_copies`."""
    condarc = Path(env.get("CONDARC") or Path.home() / ".condarc")
    yield ConfigCopy("conda/.condarc", _filter_condarc(condarc), "CONDARC")
    pixi_homes = (Path(env.get("PIXI_HOME") or Path.home() / ".pixi"), config_home / "pixi")
    texts = (_PIXI_CONFIG_FILTER.filter_toml(home / "config.toml") for home in pixi_homes)
    yield ConfigCopy("pixi/config.toml", _strip_tokens(next(filter(None, texts), "")))


def _filter_condarc(path: Path) -> str:
    with suppress(yaml.YAMLError, AttributeError, TypeError):
        if text := read_config_file(path):
            items = yaml.safe_load(text).items()
            public_settings = {
                key: value for key, value in items if _PUBLIC_KEY_PATTERN.fullmatch(key)
            }
            return _strip_tokens(yaml.safe_dump(public_settings))
    return ""


def _strip_tokens(text: str) -> str:
    return _CHANNEL_TOKEN_PATTERN.sub("", strip_credentials(text))
