"""Groups whose names differ only in letter case are one."""

import json

import numpy as np
import pandas as pd
import pytest

from datamodules import (
    ArrayDataModule,
    AudioDataModule,
    ChatDataModule,
    DataModuleError,
    TableDataModule,
    TextClassificationDataModule,
)
from tests.audio.sounds import waveform, write_sound

pytestmark = pytest.mark.filterwarnings("ignore:.*has two categories")
PEOPLE = [name for name in ("ann", "bo", "cy", "di", "ed") for name in (name, name.title()) * 3]


def table(folder, people, name):
    numbers = range(first := 100 * (name != "train"), first + len(people))
    columns = {"x": np.sin(numbers), "label": ["pq"[n // 2 % 2] for n in numbers], "who": people}
    pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return folder / f"{name}.csv"


def texts(folder, people, name):
    frame = pd.read_csv(path := table(folder, people, name))
    frame.rename(columns={"x": "text"}).to_csv(path, index=False)
    return path


def arrays(folder, people, name):
    frame = pd.read_csv(table(folder, people, name))
    np.savez(folder / f"{name}.npz", x=frame[["x"]].to_numpy(), label=frame.x.to_numpy() * 2, who=np.array(people))
    return folder / f"{name}.npz"


def chats(folder, people, name):
    rows = ({"prompt": f"{name} {n}?", "completion": "Yes.", "who": who} for n, who in enumerate(people))
    (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / f"{name}.jsonl"


def sounds(folder, people, name):
    files = [f"{name}{n:02}_{who}_.wav" for n, who in enumerate(people)]
    for number, file in enumerate(files, 100 * (name != "train")):
        write_sound(folder / file, waveform(number))
    pd.read_csv(path := table(folder, people, name)).assign(file=files).to_csv(path, index=False)
    return path


BY = {"group_by": "who"}
LABELLED = BY | {"labels": "label"}
CASES = {
    "table": (TableDataModule, table, LABELLED),
    "table with the group as an input": (TableDataModule, table, LABELLED | {"inputs": ["x", "who"]}),
    "arrays": (ArrayDataModule, arrays, LABELLED | {"inputs": "x"}),
    "texts": (TextClassificationDataModule, texts, LABELLED),
    "chats": (ChatDataModule, chats, BY | {"packing": False}),
    "sounds": (AudioDataModule, sounds, LABELLED),
    "pattern": (AudioDataModule, sounds, {"groups": r"\d_(\w+)_"}),
}


@pytest.mark.sampled
@pytest.mark.parametrize(("module", "write", "options"), CASES.values(), ids=CASES)
def test_a_cut_keeps_them_together_but_for_an_old_run(tmp_path, module, write, options):
    options = options | {"path": write(tmp_path, PEOPLE, "train"), "val_split": 0.3}

    def shared(**more):
        data = module(**options, **more)
        return set.intersection(*({PEOPLE[n].lower() for n in data.split_indices(name)} for name in ("train", "val")))

    assert not any(shared(split_seed=seed) for seed in range(3))
    assert any(shared(split_seed=seed, rules_version=1) for seed in range(3))


@pytest.mark.parametrize(("module", "write", "options"), CASES.values(), ids=CASES)
def test_a_given_split_may_not_have_one(tmp_path, module, write, options):
    paths = {"path": write(tmp_path, PEOPLE, "train"), "val_path": write(tmp_path, ["ANN"] * 4, "val")}
    with pytest.raises(DataModuleError, match=r"'ANN', lie in both .* if letter case is ignored"):
        module(**options, **paths).val_dataloader()
