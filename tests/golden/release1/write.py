"""How the fixtures were made: this module, run with the package of commit 1a52293. Never write them again."""

import os
import shutil
import tempfile
from pathlib import Path

import torch

from tests.golden.release1.cases import CASES, FOLDER, SAVED_AT, make, train, write_files
from tests.support.training import SaveEverywhere

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_files()
        for name in CASES:
            saver = SaveEverywhere(Path(scratch), ["train_batch_end"])
            model = train(make(name, seed=5), callbacks=[saver])
            shutil.copy(saver.saved[SAVED_AT - 1][0], FOLDER / f"{name}.checkpoint.pt")
            torch.save({"train": model.trained, "val": model.validated}, FOLDER / f"{name}.batches.pt")
