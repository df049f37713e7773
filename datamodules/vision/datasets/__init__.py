"""The published image data sets. Each module states where the files lie and how they are laid out."""
