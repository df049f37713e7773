# python cli.py fit --config configs/bike_sharing.yaml
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/bike_sharing.csv
    inputs: [users, holiday, workingday, hour, weekday]
    future_inputs: [holiday, workingday, hour, weekday]
    labels: [users]
    lookback: 48
    horizon: 24
    val_split: 0.1
    test_split: 0.1
    standardize: true
trainer:
  max_epochs: 3
