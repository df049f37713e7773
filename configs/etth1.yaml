# head -n 14401 ETTh1.csv > data/ETTh1.csv   # The usual protocol takes the first 20 months of 30 days.
# python cli.py fit --config configs/etth1.yaml
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/ETTh1.csv
    time_by: date
    lookback: 336
    horizon: 96
    val_split: 2880  # Hours, so 4 months.
    test_split: 2880
    standardize: true
    batch_size: 64
trainer:
  max_epochs: 5
