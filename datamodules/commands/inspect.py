"""The `inspect` command."""

import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

from datamodules.commands.data_parser import DataParser
from datamodules.commands.inputs import Inputs
from datamodules.core import BaseDataModule
from datamodules.errors import DataModuleError, OptionError
from datamodules.extras import optional
from datamodules.inspection.audit import Report, audit
from datamodules.inspection.drawings import picture_names, save_pictures
from datamodules.inspection.printing import as_text
from datamodules.storage.bus_errors import LOST
from datamodules.storage.outputs import protecting, require_writable, writing
from datamodules.storage.snapshot import changed
from datamodules.storage.urls import written_path

_VERSION = 1


def inspect(args: list[str]) -> None:
    """Count, audit and draw the data. It fails if a file is unreadable or a sample is in two splits."""
    parser = DataParser("inspect", inspect.__doc__)
    parser.parser.add_argument(
        "--output", type=str, default="inspection", help="The folder for the report and pictures."
    )
    parser.parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    module, config = parser.parse_ours(args)
    optional("matplotlib", "plots")
    folder = written_path(config.output, "--output")
    combined = module.combined_parts()
    parts = {name: _as_inspected(part) for name, part in (combined or {"": module}).items()}
    folders = {name: folder / re.sub(r"[^\w-]", "_", name) for name in parts}
    lost_before = set(LOST)
    with protecting(Inputs(args, config, parts.values(), ("train", "val", "test"))):
        require_writable(folder / "report.json", "--output")
        for name, part in parts.items():
            for picture in picture_names(part):
                require_writable(folders[name] / picture, "--output")
        reports = {name: _inspect(part, folders[name]) for name, part in parts.items()}
    if lost := LOST - lost_before:  # The audit compares a token file's documents in its map.
        raise changed(min(lost)[0])
    content = {"parts": {name: asdict(report) for name, report in reports.items()}} if combined else asdict(reports[""])
    passed = all(report.passed for report in reports.values())
    text = json.dumps({"version": _VERSION, "passed": passed, **content}, indent=1)
    with writing(folder / "report.json", "--output") as unfinished:
        unfinished.write_text(text + "\n")
    titled = (as_text(report, f"{name}: {report.module}".removeprefix(": ")) for name, report in reports.items())
    print(text if config.json else "\n\n".join(titled), flush=True)
    if not passed:
        sys.exit("error: the data has unreadable samples, or identical samples in different splits.")


def _as_inspected(module: BaseDataModule) -> BaseDataModule:
    module = module.with_options(**module.inspected_with) if module.inspected_with else module
    module.is_inspected = True
    return module


def _inspect(module: BaseDataModule, folder: Path) -> Report:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"`--output` must be a folder to write in, but {folder} is not: {error.strerror}.") from error
    report, scans = audit(module)
    try:
        save_pictures(module, report, scans, folder)
    except (DataModuleError, RuntimeError) as error:  # The audit took long, and is worth having all the same.
        report.notes.append(f"The samples could not be drawn: {error}")
    return report
