"""Choose the number of workers."""

import bdb
import sys


def debugger_attached() -> bool:
    """Whether pdb, or the debugger of PyCharm or VS Code, is tracing. Coverage tools trace too, and do not count."""
    monitoring = getattr(sys, "monitoring", None)
    return (
        "pydevd" in sys.modules
        or isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb)
        or (monitoring is not None and monitoring.get_tool(monitoring.DEBUGGER_ID) is not None)
    )


def automatic_workers(local_processes: int, at_most: int) -> int:
    """Share the usable cores, container limits included, among this machine's ranks."""
    from joblib import cpu_count

    cores = cpu_count() // local_processes
    return 0 if cores < 2 or debugger_attached() else min(cores, at_most)
