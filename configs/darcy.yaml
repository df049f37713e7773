# python cli.py fit --config configs/darcy.yaml
seed_everything: 0
data:
  class_path: datamodules.ArrayDataModule
  init_args:
    path: data/darcy_train_16.pt
    test_path: data/darcy_test_16.pt
    inputs: [x]
    labels: [y]
    standardize: [x]
    batch_size: 32
trainer:
  max_epochs: 20
  log_every_n_steps: 10
