# python cli.py fit --config configs/mutag.yaml --data.fold 0
seed_everything: 0
data:
  class_path: datamodules.TUGraphDataModule
  init_args:
    name: MUTAG
    data_dir: data
    batch_size: 32
    num_folds: 10
    fold: 0
trainer:
  max_epochs: 30
  log_every_n_steps: 5
