# python cli.py fit --config configs/svhn.yaml
seed_everything: 0
data:
  class_path: datamodules.SVHNDataModule
  init_args:
    data_dir: data
    batch_size: 128
    extra: false
trainer:
  max_epochs: 10
