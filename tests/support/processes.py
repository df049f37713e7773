"""Start real processes, with a time limit."""

import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
LIMIT = 240

# The server imports Lightning once, so each rank starts in a fraction of a second.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.preload"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _rank_main(function, args, environment, folder, result):
    os.environ.pop("PL_GLOBAL_SEED", None)  # The server has the variables of whichever test started it.
    os.environ.update(environment)
    os.chdir(folder)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # As in a script that a launcher started.
    Path(result).write_bytes(pickle.dumps(function(*args)))


def like_torchrun(rank, ranks):
    return {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "RANK": rank, "LOCAL_RANK": rank}


def run_ranks(ranks, function, *args, exit_code=0, launcher=like_torchrun):
    """Run `function` in a process for each rank, placed as a launcher would place it, and return their results."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with tempfile.TemporaryDirectory() as scratch:
        results, processes = [Path(scratch, str(rank)) for rank in range(ranks)], []
        for rank, result in enumerate(results):
            environment = {name: str(value) for name, value in (shared | launcher(rank, ranks)).items()}
            environment |= {"GLOO_SOCKET_IFNAME": "lo", "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", scratch)}
            processes.append(CONTEXT.Process(target=_rank_main, args=(function, args, environment, Path.cwd(), result)))
            processes[-1].start()
        deadline = time.monotonic() + LIMIT
        while any(p.is_alive() for p in processes) and time.monotonic() < deadline:
            if any(p.exitcode not in (None, exit_code) for p in processes):
                break
            time.sleep(0.02)
        codes = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
        assert codes == [exit_code] * ranks
        return [pickle.loads(result.read_bytes()) for result in results if result.exists()]


def start_python(*args):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    limit = ["timeout", "-k", "5", str(LIMIT)] if sys.platform == "linux" else []
    command = [*limit, sys.executable, *map(str, args)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, exit_code=0):
    output, _ = process.communicate(timeout=LIMIT + 10)
    assert process.returncode == exit_code, output
    return output
