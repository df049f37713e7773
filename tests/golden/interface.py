"""The public names, options and defaults. `python -m tests.golden.interface` adds new ones, and changes none."""

import inspect
import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import datamodules
from datamodules.science import transforms

PINNED = Path(__file__).with_suffix(".json")


def options_of(kind):
    defaults = {
        f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(kind) if f.init
    }
    return {name: "required" if value is MISSING else repr(value) for name, value in defaults.items()}


def parameters_of(item):
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:  # An exception, which takes anything.
        return {}
    return {
        p.name: ("required" if p.default is p.empty else repr(p.default)) + f" at {place}" * (p.kind != p.KEYWORD_ONLY)
        for place, p in enumerate(parameters)
    }


def interface():
    """A DataModule lists only what its nearest public base does not have."""
    public = {name: getattr(datamodules, name) for name in datamodules.__all__}
    public |= {f"science.transforms.{name}": getattr(transforms, name) for name in transforms.__all__}
    found = {}
    for name, item in sorted(public.items()):
        if name.endswith("DataModule") and is_dataclass(item):
            base = next((base for base in item.__mro__[1:] if base in public.values()), None)
            inherited = options_of(base) if base else {}
            own = {option: value for option, value in options_of(item).items() if inherited.get(option) != value}
            found[name] = {"extends": base and base.__name__, **own}
        else:
            found[name] = parameters_of(item)
    return found


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    merged = pinned | {name: entries | pinned.get(name, {}) for name, entries in interface().items()}
    PINNED.write_text(json.dumps(merged, indent=1) + "\n")
