"""`dashboard`: print and open the dashboard's login URL."""

from typing import Annotated

from hive_subagent.cli.options import define_flag
from hive_subagent.cli.render import terminal
from hive_subagent.client import Client
from hive_subagent.home import write_private_file

_REDIRECT_TEMPLATE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0; url={address}">
<title>hive-subagent</title>
<a href="{address}">Open the dashboard</a>
"""


def build_dashboard_url(url: str, token: str) -> str:
    """Return `url` with `token` in the fragment, which is never sent and so never logged."""
    return f"{url}/#token={token}"


def open_dashboard(
    read_only: Annotated[
        bool, define_flag("--read-only", help="Sign in with the read-only token.")
    ] = False,
    print_only: Annotated[bool, define_flag("--print", help="Do not open a browser.")] = False,
) -> None:
    """Print the dashboard's address, and open it in a browser."""
    import html
    import webbrowser

    client = Client()
    home = client.home
    url = client.transport.require_daemon().url
    login_url = build_dashboard_url(url, home.read_token if read_only else home.token)
    terminal.print_text(login_url)
    if print_only:
        return
    # All local users can read the browser's arguments, so pass a private file instead of the URL.
    redirect_path = home.path / "dashboard.html"
    write_private_file(redirect_path, _REDIRECT_TEMPLATE.format(address=html.escape(login_url)))
    if not webbrowser.open(redirect_path.as_uri()):
        terminal.print_note("No browser was found; open that address in one.")
