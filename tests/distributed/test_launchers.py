import json
from pathlib import Path

import pytest

from tests.distributed import script
from tests.support.processes import finish, free_port, start_python
from tests.support.training import fit, joined


def assert_two_ranks_shared_one_run():
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    assert joined(ranks) == fit(script.make(workers=0), max_epochs=2).trained


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_starts_the_processes(strategy):
    finish(start_python(script.__file__, strategy, 2, 1))
    assert_two_ranks_shared_one_run()


def test_torchrun_starts_two_nodes():
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    for node in [start_python(*launcher, f"--node-rank={rank}", script.__file__, "ddp", 1, 2) for rank in range(2)]:
        finish(node)
    assert_two_ranks_shared_one_run()
