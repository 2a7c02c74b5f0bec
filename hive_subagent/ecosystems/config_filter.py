"""Reads the user's configuration files, and keeps only the settings that are known to be public."""

import configparser
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomli_w
import yaml

from hive_subagent.core.text import strip_credentials
from hive_subagent.fs import text_files

SECRET_NAME_PATTERN = re.compile(
    r"auth(?!or)|token|passw|pass$|secret|credential|key$", re.IGNORECASE
)
# Package managers borrow each other's key names, so these apply to all of them.
_COMMON_PUBLIC_KEY_PATTERN = (
    r"registr|index|source|mirror|find-links|trusted-host|insecure-host|cafile|cainfo|cert$|ssl|tls"
    r"|timeout|retr(y|ies)|save|peer|engine|hoist|linker|audit|fund|ignore-scripts|release-age"
    r"|exclude-newer|binary|virtualenv|python-|link-mode|offline"
    r"|^(alias|build|profile|target|net|tools|settings)\."
)
# A line of a filtered file whose value may be a certificate authority or a directory of packages.
# A client certificate may include its private key.
_PUBLIC_PATH_LINE_PATTERN = re.compile(
    r"^(?![^=\n]*client)[^=\n]*(cafile|cainfo|cert|links|index|registry|directory|url|goproxy)"
    r"[\w-]* *= *(\[[^\]]*\]|.*)",
    re.IGNORECASE | re.MULTILINE,
)
_LOCAL_PATH_PATTERN = re.compile(r"""(?:^|[\s"',+|])(?:file://(/[^\s"',|]+)|(~?/[^\s"',|]+))""")


class ConfigFilter:
    """Keeps a key that contains a match of a public pattern and none of `SECRET_NAME_PATTERN`.

    `public_key_patterns` extends the common ones. Credentials are removed from URLs in values.
    Comments are dropped, since they may hold old tokens. A missing file counts as empty.
    """

    def __init__(self, *public_key_patterns: str) -> None:
        alternation = "|".join((_COMMON_PUBLIC_KEY_PATTERN, *public_key_patterns))
        self._public_key_pattern = re.compile(alternation, re.IGNORECASE)

    def filter_key_values(self, path: Path) -> str:
        """Return the public lines of the `key=value` file at `path`."""
        return self._filter_lines(read_config_file(path).splitlines())

    def filter_ini(self, paths: Iterable[Path]) -> str:
        """Return the public settings of the INI files at `paths`. Later files take precedence."""
        parser = configparser.RawConfigParser(strict=False)
        for path in paths:
            with suppress(configparser.Error):
                parser.read_string(read_config_file(path))
        sections = []
        for section in parser.sections():
            lines = (f"{key}={' '.join(value.split())}" for key, value in parser.items(section))
            sections.append(f"[{section}]\n{self._filter_lines(lines)}")
        return "".join(sections)

    def filter_toml(self, path: Path) -> str:
        """Return the public settings of the TOML file at `path`, without any `env` table."""
        return tomli_w.dumps(self._filter_table(read_toml(path), key_prefix=""))

    def filter_yaml(self, path: Path) -> str:
        """Return the public settings of the YAML file at `path`, without any `env` table."""
        with suppress(yaml.YAMLError, AttributeError, TypeError):
            if text := read_config_file(path):
                public_table = self._filter_table(yaml.safe_load(text), key_prefix="")
                return strip_credentials(yaml.safe_dump(public_table))  # a key may be a URL
        return ""

    def _is_public_key(self, key: str) -> bool:
        return bool(self._public_key_pattern.search(key)) and not SECRET_NAME_PATTERN.search(key)

    def _filter_lines(self, lines: Iterable[str]) -> str:
        public_lines = []
        for line in lines:
            key, separator, value = map(str.strip, line.partition("="))
            # In .npmrc, a key that starts with // holds the credentials for one registry.
            if separator and not key.startswith(("#", ";", "//")) and self._is_public_key(key):
                public_lines.append(f"{key}={strip_credentials(value)}\n")
        return "".join(public_lines)

    def _filter_table(self, table: dict[str, Any], key_prefix: str) -> dict[str, Any]:
        public_table = {}
        for key, value in table.items():
            if not isinstance(value, dict):
                if self._is_public_key(key_prefix + key):
                    public_table[key] = _strip_secrets(value)
            elif key != "env" and (subtable := self._filter_table(value, f"{key_prefix}{key}.")):
                public_table[key] = subtable
        return public_table


def list_referenced_paths(filtered_text: str) -> Iterator[Path]:
    """Yield the certificate authorities and package directories that `filtered_text` names."""
    for _, value in _PUBLIC_PATH_LINE_PATTERN.findall(filtered_text):
        for url_path, plain_path in _LOCAL_PATH_PATTERN.findall(value):
            yield Path(unquote(url_path) or plain_path).expanduser()


def read_config_file(path: Path) -> str:
    """Return the text at `path`, or "". The file is the user's, so a symbolic link is followed."""
    real_path = path.resolve() if path.is_symlink() else path
    return text_files.read_regular_file(real_path).removeprefix("\ufeff")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the file at `path`. Return an empty table if it is missing or invalid."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(read_config_file(path))
    return {}


def _strip_secrets(value: Any) -> Any:
    match value:
        case dict():
            public_keys = (key for key in value if not SECRET_NAME_PATTERN.search(key))
            return {key: _strip_secrets(value[key]) for key in public_keys}
        case list():
            return list(map(_strip_secrets, value))
        case str():
            return strip_credentials(value)
    return value
