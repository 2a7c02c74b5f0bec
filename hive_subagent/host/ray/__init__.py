"""The Host for a Ray cluster. Its code runs in three kinds of process.

    daemon/                                     driver.py           node/
    RayHost ─► NodeClient ─► DriverConnection ─► RayDriver ──Ray──► Actor ─► NodeHost (a LocalHost)
                   ▲                                                  │
                   └──────── one stream of events and signals ◄──── Outbox

The modules beside `driver.py` are the transport between those processes. Only `driver` and
`node.actor` import Ray, and the daemon imports neither: Ray ends a process that loses its cluster.
"""
