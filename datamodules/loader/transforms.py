"""Apply a user's transform to each sample, seeding the global generators with that sample's key (its own seed)."""

from collections.abc import Callable, Iterable
from typing import Any

from datamodules.generators import borrowed_generators
from datamodules.index import Keys

Transform = Callable[[Any], Any]


def transform_each(
    samples: Iterable[Any], keys: Keys, transform: Transform, describe: Callable[[int], str]
) -> list[Any]:
    """Transform the first item of each tuple or list, or else the whole sample.

    `describe` turns a position in `samples` into the sample's name, for error messages.
    """
    done: list[Any] = []
    with borrowed_generators() as seed:
        for sample, key in zip(samples, keys.tolist(), strict=True):
            seed(key)
            try:
                done.append(replaced(sample, 0, transform(sample[0])) if is_record(sample) else transform(sample))
            except Exception as error:
                raise RuntimeError(
                    f"Transforming {describe(len(done))} raised {type(error).__name__}: {error}"
                ) from error
    return done


def is_record(sample: Any) -> bool:
    """Whether the sample is an input followed by other things, such as a label."""
    return isinstance(sample, tuple | list)


def replaced(record: Any, slot: int, value: Any) -> Any:
    """Return a tuple, named tuple or list with one item replaced."""
    items = [*record[:slot], value, *record[slot + 1 :]]
    return getattr(record, "_make", type(record))(items)
