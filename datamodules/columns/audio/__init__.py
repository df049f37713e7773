"""Sound files as waveforms, or as the features that a pretrained model takes."""
