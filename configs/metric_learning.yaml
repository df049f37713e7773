# python cli.py fit --config configs/metric_learning.yaml
seed_everything: 0
data:
  class_path: datamodules.DigitsDataModule
  init_args:
    batch_size: 32
    samples_per_class: 4
    test_split: 0.2
model:
  class_path: datamodules.models.Contrastive
trainer:
  max_epochs: 10
  log_every_n_steps: 10
