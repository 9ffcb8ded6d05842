"""`swe-pool drain`."""

import time
from typing import Annotated
from urllib.parse import urlsplit

import typer

from pool_cli import terminal
from pool_cli.status import nodes_table
from pool_client import BadRequest, PoolError, SyncPool
from pool_protocol.wire import NodeStatus, StatusReply


def drain(
    node: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="One node behind a gateway, as `swe-pool status` names it, or by its host.",
            show_default="every node",
        ),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Grant leases again.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once no lease is left.")] = False,
    url: terminal.Url = None,
    as_json: terminal.Json = False,
) -> None:
    """Stop granting leases to rollouts. Open ones go on, and evaluations still run."""
    if undo and wait:
        raise typer.BadParameter("--wait waits for a drain, and --undo ends one")
    pool = terminal.connect(url)
    chosen = None if node is None else _choose(node, _nodes(pool, None))
    pool.request("POST", "/drain", {"draining": not undo, "node": chosen})
    nodes, told = _nodes(pool, chosen), 0
    if missed := [each.url for each in nodes if each.draining == undo]:
        raise PoolError(f"{', '.join(missed)} did not take the change: try again once it is up")
    while wait and (left := sum(each.leases for each in nodes)):
        if left != told:
            typer.echo(f"Waiting for {terminal.counted(left, 'lease')}.", err=True)
        time.sleep(1)
        nodes, told = _nodes(pool, chosen), left
        # A node that cannot be reached shows no leases, and one that restarted grants new ones.
        if lapsed := [each.url for each in nodes if not each.draining]:
            raise PoolError(f"{', '.join(lapsed)} went down or stopped draining: drain it again")
    if as_json:
        terminal.show_json(nodes)
    else:
        terminal.show(nodes_table(nodes))


def _nodes(pool: SyncPool, only: str | None) -> list[NodeStatus]:
    nodes = terminal.fetch(pool, StatusReply, "/status").pool.nodes
    return [each for each in nodes if only in (None, each.url)]


def _choose(name: str, nodes: list[NodeStatus]) -> str:
    urls = [each.url for each in nodes]
    matches = [
        url
        for url in urls
        if name.rstrip("/") in (url, urlsplit(url).netloc, urlsplit(url).hostname)
    ]
    if len(matches) != 1:
        raise BadRequest(f"--node: {name} does not name exactly one of {', '.join(urls)}")
    return matches[0]
