"""Where samples lie: in a table, class folders or tar shards. Rows know no medium."""

# What the layers above use.
from datamodules.rows.fields import (
    Field,
    FileKind,
    Files,
    TextLists,
    Texts,
    Values,
    Wanted,
    WantedFiles,
    WantedTexts,
    WantedValues,
)
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.folder_rows import folder_rows
from datamodules.rows.overlap import Contents, Named
from datamodules.rows.paths import PATH_OPTIONS, Given, GivenPaths, PathOptions, check_paths, given_path
from datamodules.rows.rows import LabelsAre, Request, Rows
from datamodules.rows.shard_rows import shard_rows
from datamodules.rows.table_rows import table_rows
