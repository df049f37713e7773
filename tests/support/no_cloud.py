"""Keep a developer's own cloud accounts, and every metadata service, out of the tests."""

import os
import socket

_closed = socket.socket()
"""It holds a port on loopback and never listens, so a client that is sent there is refused."""


def shut_out():
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT", "STORAGE_EMULATOR_HOST", "IDENTITY_")):
            del os.environ[name]
    _closed.bind(("127.0.0.1", 0))
    nowhere = "{}:{}".format(*_closed.getsockname())
    os.environ.update(dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), "/no/such/file"))
    os.environ.update(dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), nowhere))
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", IDENTITY_ENDPOINT=f"http://{nowhere}")
