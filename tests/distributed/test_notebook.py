"""A real Jupyter kernel."""

import ast
import os

import pytest
from jupyter_client.manager import start_new_kernel

from tests.distributed.engines import assert_as_one_process, saved_ranks
from tests.support.processes import LIMIT

FIRST_CELL = """
import joblib
from tests.distributed.engines import *
joblib.cpu_count = lambda: 4
"""
FORKED = """
class Writer(Network):
    def on_train_end(self):
        path = Path(f"rank{self.global_rank}.json")
        path.write_text(json.dumps([*(json.loads(path.read_text()) if path.exists() else []), self.trained]))

next(iter(digits().train_dataloader()))  # A look at the data comes first.
saver = SaveEverywhere(Path.cwd(), ["train_batch_end"])
options = {"strategy": "ddp_notebook", "devices": 2, "max_epochs": EPOCHS}
quiet_trainer(callbacks=[saver], **options).fit(Writer(), datamodule=digits(seed=5))
for stop in STOPS:
    quiet_trainer(**options).fit(Writer(), datamodule=digits(), ckpt_path=f"{stop - 1}-train_batch_end.ckpt")
"""


@pytest.fixture
def kernel(tmp_path):
    folders = dict.fromkeys(["JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"], str(tmp_path))
    os.environ.update(folders, GLOO_SOCKET_IFNAME="lo")
    del os.environ["PYTEST_CURRENT_TEST"]  # ipykernel would act otherwise.
    manager, client = start_new_kernel(startup_timeout=LIMIT)
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run(kernel, cell="", value="None"):
    reply = kernel.execute_interactive(cell, user_expressions={"value": value}, timeout=LIMIT)["content"]
    for part in reply, reply.get("user_expressions", {}).get("value"):
        assert part["status"] == "ok", "\n".join(part["traceback"])
    return ast.literal_eval(part["data"]["text/plain"])


@pytest.mark.slow
def test_a_notebook_has_workers_forks_ranks_and_resumes(kernel):
    run(kernel, FIRST_CELL)
    workers = "digits().train_dataloader().num_workers"
    assert run(kernel, "import pydevd", workers) > 0
    run(kernel, FORKED)
    assert_as_one_process(saved_ranks(2))
    assert_as_one_process([run(kernel, value="whole_and_resumed(dict)")])

    # What the "debug" button sends.
    for number, command in enumerate(["initialize", "attach"]):
        request = {"type": "request", "seq": number, "command": command, "arguments": {"adapterID": "test"}}
        kernel.control_channel.send(kernel.session.msg("debug_request", request))
        assert kernel.get_control_msg(timeout=LIMIT)["content"]["success"]
    assert run(kernel, value=workers) == 0
