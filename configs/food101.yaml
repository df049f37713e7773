# python cli.py fit --config configs/food101.yaml
seed_everything: 0
data:
  class_path: datamodules.Food101DataModule
  init_args:
    data_dir: data
    batch_size: 64
    color_jitter: 0.4
trainer:
  max_epochs: 30
