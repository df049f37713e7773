"""How a field of the rows becomes tensors. A column is a plain object that knows no container and no DataModule."""

from datamodules.columns.column import Column, Fixing, Setting
