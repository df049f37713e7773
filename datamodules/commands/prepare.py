"""The `prepare` command."""

from datamodules.commands.data_parser import DataParser
from datamodules.commands.summary import describe_loaders
from datamodules.core import BaseDataModule


def prepare(args: list[str]) -> None:
    """Download, tokenise and cache the data ahead of training."""
    module, _ = DataParser("prepare", prepare.__doc__).parse(args)
    module.prepare_data()
    if isinstance(module, BaseDataModule):
        print(describe_loaders(module, ("train", "val")))
    print("The data is ready.")
