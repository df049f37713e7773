"""A run for each family. The data comes from arithmetic alone, so that no library's generator can move it."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import datamodules as dm
from datamodules.science.transforms import Scale
from tests.golden.release1.subclasses import Negated, RampsDataModule, StripesDataModule
from tests.support.datasets import Numbers
from tests.support.training import fit

FOLDER = Path(__file__).parent
SAVED_AT, LAST_STEP = 2, 9
"""Each checkpoint lies inside the first epoch, and the steps after it reach into the second."""


def numbers(*shape, modulus=251):
    count = np.arange(np.prod(shape), dtype=np.int64)
    return ((count * count * 31 + count * 17) % 8191 % modulus).reshape(shape)


def write_files():
    """Write every case's files in the working folder."""
    import h5py

    for number in range(36):
        path = Path("photos", ("ant", "bee", "cat")[number % 3], f"p{number // 4}_{number}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((numbers(12 + number % 5, 16, 3) + number).astype(np.uint8)).save(path)
    with h5py.File("images.h5", "w") as file:
        file["images"], file["labels"] = numbers(36, 8, 8, 3).astype(np.uint8), np.arange(36) % 3
    np.save("stripes.npy", numbers(40, 3, 6, 6).astype(np.uint8))
    np.save("u.npy", numbers(44, 2, 3) / 8)
    rows = (f"{size / 4},{row // 2},{'abc'[row % 3]}\n" for row, size in enumerate(numbers(40)))
    Path("table.csv").write_text("size,site,kind\n" + "".join(rows))
    words = np.array(["the", "fox", "heron", "mill.", "river", "carried", "stones.", "over", "slept", "and", "nobody"])
    documents = [" ".join(row) for row in words[numbers(40, 9, modulus=11)]]
    Path("a.txt").write_text("\n\n".join(documents[:25]) + "\n")
    Path("b.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents[25:]))
    dm.write_token_file("tokens", numbers(30, 19), "uint16")
    tables = {
        "A": np.array([[3 * g + 1 + n, 3 * g + 1 + (n + 1 + g % 2) % 3] for g in range(36) for n in range(3)]),
        "graph_indicator": np.arange(108) // 3 + 1,
        "graph_labels": np.arange(36) % 2 * 2 - 1,
        "node_labels": numbers(108, modulus=4),
    }
    Path("TOY").mkdir()
    for part, table in tables.items():
        np.savetxt(f"TOY/TOY_{part}.txt", table, "%d", ", ")


def graphs():
    nodes = (numbers(2 + n % 4, 2) / 4 + n for n in range(36))
    return [{"x": x, "edge_index": numbers(2, 3, modulus=len(x)), "y": np.array([len(x) % 2])} for x in nodes]


def hetero_graphs():
    from torch_geometric.data import HeteroData

    edges = {("paper", "cites", "paper"): {"edge_index": torch.tensor([[0], [1]])}}
    return [HeteroData({"paper": {"x": torch.tensor(graph["x"])}, **edges}) for graph in graphs()]


def grid_meshes():
    edges = "grid2mesh", "mesh2mesh", "mesh2grid"
    ends = {f"{name}_{end}_index": np.array([0, 1]) for name in edges for end in ("src", "dst")}
    return [{"grid_node_feat": graph["x"], "mesh_node_feat": graph["x"][:2], **ends} for graph in graphs()]


def on_a_line(size, generator):
    return {"x": torch.arange(size)[:, None] + generator.initial_seed() % 1000.0}


def digits(**options):
    return dm.DigitsDataModule(max_samples=30, **options)


def text(kind, **options):
    blend = {"corpora": ["a.txt", "b.jsonl"], "mix_weights": [3, 7], "splits": [4, 1, 0], "seq_length": 24}
    return kind(**blend, num_samples=[30, 6, None], **options)


def arrays(**options):
    values = {"x": numbers(40, 3) / 4, "u": numbers(40, 1, modulus=97) / 2}
    return dm.ArrayDataModule(arrays=values, labels=["u"], weights={"u": 0.5}, **options)


points = partial(dm.CollocationDataModule, steps_per_epoch=5, val_split=4)
box = partial(points, bounds={"x": (-1, 1), "t": (0, 1)})


def combined(batch_size, **options):
    parts = {"images": digits, "text": partial(text, dm.GPTDataModule), "points": box}
    parts["arrays"] = partial(arrays, standardize=True)
    modules = {name: make(batch_size=batch_size + n, **options) for n, (name, make) in enumerate(parts.items())}
    return dm.CombinedDataModule(modules=modules, steps_per_epoch=4)


CASES = {
    "images": partial(digits, policy="randaugment", color_jitter=0.3, cutout=2, random_erasing=0.5, mixup_alpha=0.4),
    "images_on_device": partial(digits, augment_on_device=True, cutmix_alpha=1.0, label_smoothing=0.1),
    "folder": partial(dm.ImageFolderDataModule, data_dir="photos", image_size=6, groups=r"p(\d+)", lighting=0.1),
    "hdf5": partial(dm.HDF5ImageDataModule, data_dir="images.h5"),
    "dataset": lambda **options: dm.DatasetDataModule(train=[Numbers(20), Numbers(14)], mix_weights=[1, 2], **options),
    "list": partial(dm.DatasetDataModule, train=[(float(n), n % 3) for n in range(34)]),
    "gpt": partial(text, dm.GPTDataModule, eod_mask_loss=True, reset_position_ids=True),
    "gpt_megatron": partial(dm.GPTDataModule, corpora=["tokens"], splits=[9, 1, 0], seq_length=16),
    "gpt_capped": partial(text, dm.GPTDataModule, max_samples=24),
    "bert": partial(text, dm.BERTDataModule),
    "roberta": partial(text, dm.RoBERTaDataModule),
    "t5": partial(text, dm.T5DataModule),
    "arrays": partial(arrays, stratify_by="u", sampler="stratified"),
    "standardize": partial(arrays, standardize=True, transforms=[Scale({"x": 2})]),
    "horizon": partial(dm.ArrayDataModule, path="u.npy", horizon=2),
    "table": partial(dm.TableDataModule, path="table.csv", labels=["kind"], group_by="site"),
    "uniform_points": box,
    "sobol_points": partial(box, method="sobol", labels={"u": 0}),
    "function_points": partial(points, sample_fn=on_a_line),
    "graphs": lambda **options: dm.GraphDataModule(graphs=graphs(), **options),
    "hetero_graphs": lambda **options: dm.GraphDataModule(graphs=hetero_graphs(), **options),
    "grid_meshes": lambda **options: dm.GridMeshDataModule(graphs=grid_meshes(), **options),
    "tu_graphs": partial(dm.TUGraphDataModule, name="TOY", data_dir=".", download=False),
    "combined": combined,
    "subclass": partial(RampsDataModule, loader_wrappers=[Negated], val_split=0.2),
    "image_subclass": partial(StripesDataModule, data_dir=".", download=False, image_size=8),
}


def make(name, **options):
    return CASES[name](**{"batch_size": 6, "num_workers": 0} | options)


def tensors_by_path(batch, path=""):
    batch = batch.to_dict() if hasattr(batch, "to_dict") else batch
    if isinstance(batch, torch.Tensor):
        return {path: batch.clone()}
    if not isinstance(batch, Mapping | tuple | list):
        return {}
    parts = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
    return {key: tensor for name, part in parts for key, tensor in tensors_by_path(part, f"{path}/{name}").items()}


def train(module, checkpoint=None, **options):
    """Return the model, which holds every batch that it was given."""
    return fit(module, checkpoint, view=tensors_by_path, max_steps=LAST_STEP, **options)
