# python cli.py fit --config configs/hdf5_images.yaml
seed_everything: 0
data:
  class_path: datamodules.HDF5ImageDataModule
  init_args:
    data_dir: data
    batch_size: 128
trainer:
  max_epochs: 10
