# python cli.py fit --config configs/image_folder.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    data_dir: data
    batch_size: 64
    image_size: 224
    cache: false
trainer:
  max_epochs: 20
