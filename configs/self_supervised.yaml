# python cli.py fit --config configs/self_supervised.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    data_dir: data
    batch_size: 128
    image_size: 96
    views: 2
    color_jitter: 0.4
model:
  class_path: datamodules.models.Contrastive
  init_args:
    temperature: 0.2
trainer:
  max_epochs: 20
