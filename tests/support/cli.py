"""Run the command line in this process, which saves importing Lightning each time."""

import csv
import sys
from pathlib import Path
from unittest.mock import patch

from datamodules.commands.main import main

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false", "--trainer.accelerator=cpu"]
_LOGGERS = "lightning.pytorch.trainer.connectors.logger_connector.logger_connector"


def run(command, *args):
    quiet = QUIET if command in ("fit", "validate", "test", "predict", "crossval") else []
    # Ray brings tensorboardX, which would replace the CSV file that `logged` reads.
    csv_logger = patch.multiple(_LOGGERS, _TENSORBOARD_AVAILABLE=False, _TENSORBOARDX_AVAILABLE=False)
    with csv_logger, patch.object(sys, "argv", ["cli.py", command, *quiet, *map(str, args)]):
        main()


def last_run():
    return max(Path("lightning_logs").iterdir(), key=lambda path: int(path.name.rpartition("_")[2]))


def last_checkpoint():
    return next(last_run().glob("checkpoints/*.ckpt"))


def csv_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def logged(metric):
    with (last_run() / "metrics.csv").open() as file:
        return [float(row[metric]) for row in csv.DictReader(file) if row[metric]]
