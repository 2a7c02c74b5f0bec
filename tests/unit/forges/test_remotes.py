import pytest

from hive_subagent.config import ForgeSettings
from hive_subagent.forges.remotes import find_account, parse_remote_url

FORGES = {
    "GHE.example": ForgeSettings(type="github"),
    "team.ghe.com": ForgeSettings(type="github"),
    "git.example": ForgeSettings(type="gitea"),
    "git.example:2222": ForgeSettings(type="gitea", url="http://web.example:3000/api/v1/"),
}


@pytest.mark.parametrize(
    ("remote_url", "expected_api_url"),
    [
        ("git@github.com:team/my.project.git", "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/team/my.project", "https://api.github.com"),
        ("http://me:p@ss@GitHub.com/team/my.project/", "https://api.github.com"),
        ("ghe.example:/team/my.project.git", "https://ghe.example/api/v3"),
        ("team@team.ghe.com:team/my.project.git", "https://api.team.ghe.com"),
        ("https://git.example/code/team/my.project.git", "https://git.example/code/api/v1"),
        ("ssh://git@git.example:2222/team/my.project.git", "http://web.example:3000/api/v1"),
        ("https://git.example:8443/team/my.project.git", None),
        ("https://github.com@other.example/team/my.project", None),
        ("https://github.com.other.example/team/my.project", None),
    ],
)
def test_remote_selects_its_forge(remote_url, expected_api_url):
    url = parse_remote_url(remote_url)
    account = find_account(url, FORGES)
    assert url.repository == "team/my.project"
    assert (account and account.api_url) == expected_api_url


@pytest.mark.parametrize(
    "remote_url",
    ["/srv/team/project.git", "../a/b", "file:///a/b", "https://host/a", "http://[/a/b"],
)
def test_other_remotes_have_no_forge(remote_url):
    assert parse_remote_url(remote_url) is None
