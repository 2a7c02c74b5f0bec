import stat

import pytest

from tests.cli.support import get_stdout, write_script


@pytest.fixture
def browser_log(daemon):
    """Install a fake browser, and return the file to which it writes its arguments."""
    daemon.env["BROWSER"] = str(write_script(daemon.root / "browser", 'echo "$@" > opened'))
    return daemon.folder / "opened"


def test_browser_receives_private_file_instead_of_token(daemon, browser_log):
    url = f"{daemon.url}/#token={daemon.home.token}"
    assert get_stdout(daemon.run_cli("dashboard")) == f"{url}\n"
    redirect_path = daemon.home.path / "dashboard.html"
    assert browser_log.read_text() == f"{redirect_path.as_uri()}\n"
    assert stat.S_IMODE(redirect_path.stat().st_mode) == 0o600
    assert f'content="0; url={url}"' in redirect_path.read_text()


def test_print_read_only_outputs_read_token_and_opens_no_browser(daemon, browser_log):
    stdout = get_stdout(daemon.run_cli("dashboard", "--print", "--read-only"))
    assert stdout == f"{daemon.url}/#token={daemon.home.read_token}\n"
    assert not browser_log.exists()
