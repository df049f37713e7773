# python cli.py fit --config configs/wine.yaml
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/winequality-red.csv
    labels: [quality]
    stratify_by: quality  # Makes the scores classes; without it, they are a number to regress on.
    standardize: true
    batch_size: 64
    test_split: 0.2
trainer:
  max_epochs: 20
  log_every_n_steps: 10
