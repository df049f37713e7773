"""Run a function under a cap on memory and processor time."""

import math
import os
import pickle
import re
import resource
import signal
import sys
import traceback
from pathlib import Path

import pytest
import torch


def capped(function, *args, megabytes=256, seconds=10, **named):
    """Return what the function returns in a forked child, or raise what it raises there.

    The child may allocate `megabytes` beyond what this process holds, or it gets a `MemoryError`. Mapped files do not
    count, but imports and 8 MB for each thread do. The test fails if it needs over `seconds` of processor time.
    """
    if sys.platform != "linux":
        pytest.skip("Only Linux enforces a cap on memory.")
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        try:
            with open(theirs, "wb") as pipe:
                pipe.write(_outcome(lambda: function(*args, **named), megabytes, seconds))
        finally:
            os._exit(0)
    os.close(theirs)
    try:
        with open(ours, "rb") as pipe:
            answer = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    assert answer, f"It passed the cap of {megabytes} MB or {seconds} s, and ended with {status=}."
    result, error, trace = pickle.loads(answer)
    if error is not None:
        raise error from RuntimeError(f"In the child:\n{trace}")
    return result


def _outcome(function, megabytes, seconds):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    caps = {resource.RLIMIT_DATA: held + (megabytes << 20), resource.RLIMIT_CPU: math.ceil(seconds)}
    for kind, most in caps.items():
        resource.setrlimit(kind, (most, most))
    try:
        return pickle.dumps((function(), None, ""))
    except BaseException as error:
        trace = traceback.format_exc()
        try:
            pickle.loads(answer := pickle.dumps((None, error, trace)))
        except Exception:
            return pickle.dumps((None, AssertionError(repr(error)), trace))
        return answer
