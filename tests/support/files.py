"""Small files in each data set's real layout."""

import io
import pickle
import tarfile

import numpy as np


def write_cifar10(root, per_file=40):
    folder = root / "cifar-10-batches-py"
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        content = {
            "labels": rng.permutation(np.arange(per_file) % 10).tolist(),
            "data": rng.integers(0, 256, (per_file, 3072), dtype=np.uint8),
        }
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
    return root


def tar_of(folder, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        tar.add(folder, folder.name)
    return buffer.getvalue()
