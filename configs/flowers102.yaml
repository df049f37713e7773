# python cli.py fit --config configs/flowers102.yaml
seed_everything: 0
data:
  class_path: datamodules.Flowers102DataModule
  init_args:
    data_dir: data
    batch_size: 64
    color_jitter: 0.4
trainer:
  max_epochs: 30
