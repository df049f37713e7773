# python cli.py crossval --config configs/titanic.yaml
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/titanic.csv
    labels: [survived]
    stratify_by: survived  # Makes 0 and 1 classes.
    exclude: [name, ticket, cabin]
    categorical: [pclass]
    missing: impute
    standardize: true
    batch_size: 32
trainer:
  max_epochs: 15
  log_every_n_steps: 10
