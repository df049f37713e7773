"""Language-model pre-training data."""

from datamodules.text.bert import BERTDataModule, RoBERTaDataModule
from datamodules.text.gpt import GPTDataModule
from datamodules.text.read.token_file import TokenFile
from datamodules.text.read.token_writer import write_token_file
from datamodules.text.t5 import T5DataModule

__all__ = ["BERTDataModule", "GPTDataModule", "RoBERTaDataModule", "T5DataModule", "TokenFile", "write_token_file"]
