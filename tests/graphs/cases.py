"""This family's lines of the contract suite."""

from functools import partial

import datamodules as dm
from tests.graphs.samples import grid_meshes, random_graphs, write_tu
from tests.support.datasets import Numbers, add_noise
from tests.support.training import except_for


def combined(*args, global_batch_size, batch_size=1, **options):
    """Parts of 7 and 3 steps, in epochs of 5."""
    long = dm.DigitsDataModule(
        max_samples=80, test_split=0.1, global_batch_size=global_batch_size, batch_size=batch_size
    )
    short = dm.DatasetDataModule(train=Numbers(26), train_transform=add_noise, val_split=0, global_batch_size=9)
    return dm.CombinedDataModule(*args, modules={"long": long, "short": short}, steps_per_epoch=5, **options)


CASES = {
    "Graph": lambda root: partial(dm.GraphDataModule, graphs=random_graphs(), test_split=0.1),
    "TUGraph": lambda root: partial(dm.TUGraphDataModule, name="TOY", data_dir=write_tu(root), test_split=0.1),
    "GridMesh": lambda root: partial(dm.GridMeshDataModule, graphs=grid_meshes(), test_split=0.1),
    "Combined": except_for(
        lambda root: combined,
        test_each_sample_comes_once_and_evaluation_is_in_index_order="its parts' epochs are not its own",
        test_consumed_samples_skips_ahead="`consumed_samples` is an option of each part",
        test_collate_fn_gets_a_list_of_samples="`collate_fn` is an option of each part",
        test_sample_batch_has_the_size_asked_for="it gives that many samples of each part",
        test_what_spawned_workers_need_pickles="only its parts have workers",
    ),
}
