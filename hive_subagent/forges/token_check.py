"""Checks the tokens of forges, for `doctor`."""

from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hive_subagent.config import Settings
from hive_subagent.core.errors import HiveError
from hive_subagent.core.run import MergeTarget
from hive_subagent.forges.api_client import ApiClient
from hive_subagent.forges.connections import ConnectionPool
from hive_subagent.forges.interface import ForgeError, ForgeOutageError
from hive_subagent.forges.remotes import build_account
from hive_subagent.git.command import require_git
from hive_subagent.git.repository import discover_repository
from hive_subagent.processes.children import ProcessManager


@dataclass(frozen=True)
class TokenResult:
    host: str
    detail: str = ""
    error: ForgeError | ForgeOutageError | None = None


async def check_tokens(
    settings: Settings, directory: Path, processes: ProcessManager
) -> list[TokenResult]:
    """Check the token of each configured forge, and that for the repository in `directory`."""
    accounts = {
        host.lower(): build_account(host.lower(), forge, f"https://{host}")
        for host, forge in settings.forges.items()
    }
    configured_hosts, results = set(accounts), []
    async with aclosing(ConnectionPool(processes, lambda: settings)) as pool:
        connection = None
        with suppress(HiveError, OSError):  # it is no repository, or not on a forge
            target = await processes.run_job(partial(_get_checked_out_target, directory))
            connection = await pool.get_connection(target)
            accounts[connection.upstream.account.host] = connection.upstream.account
        for host, account in accounts.items():
            client = pool.get_client(account)
            try:
                if host not in configured_hosts and not await _has_token(client):
                    detail = "no token, which only pull_request needs"
                elif connection and connection.upstream.account == account:
                    await connection.forge.check_push_access()
                    detail = f"the token may push to {connection.upstream.forge_repository}"
                else:
                    detail = await _describe_token(client)
                results.append(TokenResult(host, detail))
            except (ForgeError, ForgeOutageError) as error:
                results.append(TokenResult(host, error=error))
    return results


def _get_checked_out_target(directory: Path) -> MergeTarget:
    require_git()
    repository = discover_repository(directory.resolve())
    branch = repository.git("branch", "--show-current")
    return MergeTarget(branch, str(repository.root), str(repository.common_dir))


async def _has_token(client: ApiClient) -> bool:
    with suppress(ForgeError):
        return bool(await client.get_token())
    return False


async def _describe_token(client: ApiClient) -> str:
    try:
        return f"the token is that of {(await client.get_json('/user'))['login']}"
    except ForgeError as error:
        if error.status_code != 403:  # a valid token may lack the scope to read its user
            raise
    return "the token is accepted"
