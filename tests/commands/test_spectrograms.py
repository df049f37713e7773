"""The sheet of spectrograms can be read."""

import numpy as np

from datamodules.inspection.spectrograms import spectrogram_sheet
from datamodules.loader.inspected import Sound


def test_the_labels_of_time_stand_apart():
    clips = [("a.wav", Sound(np.zeros(count), 16000, None, count / 16000), 0, "") for count in (350, 1900, 3520, 7000)]
    (figure := spectrogram_sheet({"train": clips}, ["a"])).draw_without_rendering()
    for axes in figure.axes:
        edges = np.ravel([label.get_window_extent().intervalx for label in axes.get_xticklabels()])
        assert np.diff(edges).min() > 5
