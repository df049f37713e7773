"""The `prepare` command."""

import os

from tqdm import tqdm

from datamodules.commands.data_parser import DataParser
from datamodules.commands.summary import describe_loaders
from datamodules.core import BaseDataModule
from datamodules.storage.cache import cache_key
from datamodules.storage.inventory import cache_folder
from datamodules.storage.shares import is_last_to_finish, launched_as, others_do_their_shares

_FOLDER = cache_folder("shares", "progress of `prepare`")
_RUN_NAMES = "TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID"


def prepare(args: list[str]) -> None:
    """Download, index, tokenise and cache the data ahead of training. Processes of torchrun or srun share the work."""
    module, _ = DataParser("prepare", prepare.__doc__).parse(args)
    if isinstance(module, BaseDataModule) and others_do_their_shares() and not _finishes_last(module):
        return
    module.prepare_data()
    if isinstance(module, BaseDataModule):
        print(describe_loaders(module, ("train", "val")))
    print("The data is ready.")


def _finishes_last(module: BaseDataModule) -> bool:
    """Do this process's share of the shards. None waits for another: the last to finish does what is left."""
    (number, count), jobs = launched_as(), module.shard_jobs()
    for job in tqdm(share := jobs[number::count], f"Process {number}", delay=2, unit=" shards"):
        job()
    print(f"Process {number} of {count} has prepared {len(share):,} of the {len(jobs):,} shards.", flush=True)
    run = cache_key(module.plain_options(), count, [os.environ.get(name) for name in _RUN_NAMES])
    return is_last_to_finish(module.cache_root / _FOLDER / run)
