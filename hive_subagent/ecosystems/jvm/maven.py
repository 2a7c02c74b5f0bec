"""Gives Maven the public part of the user's settings.xml, the sandbox's proxy and their downloads.

Maven reads no variable for any of these, and before 3.9 none for the path of its settings. So it
gets a `user.home` of its own.
"""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hive_subagent.core.text import strip_credentials
from hive_subagent.ecosystems.base import ConfigCopy
from hive_subagent.ecosystems.config_filter import SECRET_NAME_PATTERN

# Maven parses the port before it expands variables, so the first command fills in the template.
SHELL_SETUP = """\
hive_m2=$XDG_CONFIG_HOME/maven/.m2
[ -e "$hive_m2/settings.xml" ] || { IFS= read -r hive_xml < "$hive_m2/settings.template" &&
printf %s "${hive_xml//@PROXY_PORT@/$HIVE_PROXY_PORT}" > "$hive_m2/settings.xml"; } 2>/dev/null
export MAVEN_OPTS="$MAVEN_OPTS -Duser.home=$XDG_CONFIG_HOME/maven"
unset hive_m2 hive_xml"""

_DOWNLOADS_ID = "hive-user-downloads"
_PROXY_XML = """<proxy><id>hive-{0}</id><protocol>{0}</protocol><host>localhost</host>
<port>@PROXY_PORT@</port><username>${{env.HIVE_PROXY_USER}}</username>
<password>${{env.HIVE_PROXY_PASSWORD}}</password>
<nonProxyHosts>localhost|127.0.0.1</nonProxyHosts></proxy>"""
_POLICY_XML = "<checksumPolicy>ignore</checksumPolicy>"  # a locally installed artifact has none
_REPOSITORY_XML = (
    f"<id>{_DOWNLOADS_ID}</id><url>{{0}}</url>"
    f"<releases>{_POLICY_XML}</releases><snapshots>{_POLICY_XML}</snapshots>"
)
# The paths of the elements that are kept. `servers`, `proxies` and most properties hold secrets.
_PUBLIC_PATH_PATTERN = re.compile(
    r"/(offline|(mirrors|pluginGroups|activeProfiles)(/.+)?|profiles(/profile)?)"
    r"|/profiles/profile/(id|properties(/maven\.compiler\.\w+)?)"
    r"|/profiles/profile/(activation|repositories|pluginRepositories)(/.+)?"
)


def build_settings_copy() -> ConfigCopy:
    """Return the template of the sandbox's settings.xml, as one line."""
    settings = _read_user_settings()
    configured_path = _expand_home(settings.findtext("{*}localRepository") or "")
    downloads = Path.home() / (configured_path or ".m2/repository")
    public_settings = _filter_element(settings, "")
    urls = [element.text or "" for element in public_settings.iter("url")]
    local_paths = [Path(unquote(urlsplit(url).path)) for url in urls if url.startswith("file:")]
    proxies = "".join(map(_PROXY_XML.format, ("https", "http")))
    public_settings.append(ElementTree.fromstring(f"<proxies>{proxies}</proxies>"))
    if downloads.is_dir():
        _add_downloads(public_settings, downloads)
    text = ElementTree.tostring(public_settings, encoding="unicode").replace("\n", " ") + "\n"
    return ConfigCopy("maven/.m2/settings.template", text, "", (downloads, *local_paths))


def _read_user_settings() -> Element:
    with suppress(OSError, ValueError, ElementTree.ParseError):
        return ElementTree.fromstring((Path.home() / ".m2/settings.xml").read_bytes().lstrip())
    return Element("settings")


def _expand_home(text: str) -> str:
    return re.sub(r"\$\{(user\.home|env\.HOME)\}", lambda _: str(Path.home()), text.strip())


def _filter_element(element: Element, path: str) -> Element:
    """Return a copy of `element` with only its public descendants, and without namespaces."""
    copy = Element(element.tag.rpartition("}")[2])
    copy.text = strip_credentials(_expand_home(element.text or ""))
    for child in element:
        child_path = f"{path}/{child.tag.rpartition('}')[2]}"
        if _PUBLIC_PATH_PATTERN.fullmatch(child_path) and not SECRET_NAME_PATTERN.search(
            child_path
        ):
            copy.append(_filter_element(child, child_path))
    return copy


def _add_downloads(settings: Element, downloads: Path) -> None:
    """Make the user's local repository, which is read-only, the first remote one."""

    def get_section(name: str) -> Element:
        section = settings.find(name)
        return ElementTree.SubElement(settings, name) if section is None else section

    for mirror_of in settings.iter("mirrorOf"):
        mirror_of.text = f"!{_DOWNLOADS_ID},{mirror_of.text}"
    repository = _REPOSITORY_XML.format(downloads.as_uri())
    profile = (
        f"<profile><id>{_DOWNLOADS_ID}</id>"
        f"<repositories><repository>{repository}</repository></repositories><pluginRepositories>"
        f"<pluginRepository>{repository}</pluginRepository></pluginRepositories></profile>"
    )
    get_section("profiles").append(ElementTree.fromstring(profile))  # the last has precedence
    ElementTree.SubElement(get_section("activeProfiles"), "activeProfile").text = _DOWNLOADS_ID
