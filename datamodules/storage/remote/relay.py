"""Make a forked process's requests in a process of their own, since obstore hangs after a fork.

This file is also that process's script. What it imports there must not load torch.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

_relays: dict[int, tuple[str, subprocess.Popen]] = {}
_idle: dict[int, list[Connection]] = {}
_locks: dict[int, threading.Lock] = {}


def relayed(*request: Any) -> Any:
    """Return or raise what `obstore_requests.answer` does in the relay."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        connection = idle.pop()
    except IndexError:
        connection = Client(_address(), "AF_UNIX")
    connection.send(request)
    reply = connection.recv()
    idle.append(connection)
    if isinstance(reply, Exception):
        raise reply
    return reply


def _address() -> str:
    """Return the socket of this process's relay, which ends when the process does."""
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if os.getpid() not in _relays:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            relay = subprocess.Popen([sys.executable, __file__], env=environment, start_new_session=True, **pipes)
            assert relay.stdout
            _relays[os.getpid()] = relay.stdout.readline().decode().strip(), relay
    return _relays[os.getpid()][0]


def _unpickled(request: bytes) -> Any:
    try:
        return pickle.loads(request)
    except Exception:
        raise OSError(-1, "an object in the options cannot be imported by a forked process's helper") from None


def _serve() -> None:
    del sys.path[0]  # This folder, whose files would hide libraries of their names.
    package = sys.modules["datamodules"] = ModuleType("datamodules")  # Without its `__init__.py`.
    package.__path__ = [os.path.abspath(os.path.join(__file__, "..", "..", ".."))]
    from datamodules.storage.remote.obstore_requests import answer

    ForkingPickler.register(memoryview, lambda view: (bytes, (view.tobytes(),)))

    def attend(connection: Connection) -> None:
        while True:
            try:
                request = connection.recv_bytes()
                try:
                    reply = answer(*_unpickled(request))
                except Exception as error:
                    reply = error
                connection.send(reply)
            except (EOFError, OSError):
                return

    def accept() -> None:
        while True:
            threading.Thread(target=attend, args=[listener.accept()], daemon=True).start()

    with tempfile.TemporaryDirectory() as folder:  # Only this user can enter it.
        listener = Listener(os.path.join(folder, "relay"), "AF_UNIX", backlog=1024)
        threading.Thread(target=accept, daemon=True).start()
        print(listener.address, flush=True)
        sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve()
