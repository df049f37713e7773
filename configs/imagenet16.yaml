# python cli.py fit --config configs/imagenet16.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageNet16DataModule
  init_args:
    data_dir: data
    batch_size: 256
trainer:
  max_epochs: 12
