"""Let other libraries remember answers that cannot change, which the tests would have them work out many times."""

from copy import deepcopy
from functools import cache, wraps

import docstring_parser
import sklearn.datasets
from lightning.fabric.utilities import registry


def remembered(function):
    """Each caller gets its own copy of the answer."""
    answer = cache(function)
    return wraps(function)(lambda *args, **kwargs: deepcopy(answer(*args, **kwargs)))


def install():
    sklearn.datasets.load_digits = remembered(sklearn.datasets.load_digits)
    registry.entry_points = cache(registry.entry_points)  # Each Trainer searches all installed packages for plugins.
    # jsonargparse reads the same docstrings for each command line.
    docstring_parser.parse = cache(docstring_parser.parse)
    docstring_parser.parse_from_object = cache(docstring_parser.parse_from_object)
