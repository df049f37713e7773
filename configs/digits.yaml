# python cli.py fit --config configs/digits.yaml
seed_everything: 0
data:
  class_path: datamodules.DigitsDataModule
  init_args:
    batch_size: 64
    test_split: 0.2
trainer:
  max_epochs: 10
  log_every_n_steps: 10
