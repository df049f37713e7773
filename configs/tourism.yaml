# python cli.py fit --config configs/tourism.yaml
# python cli.py predict --ckpt_path CHECKPOINT --data.predict_on future --output forecast.csv
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/australia_tourism.csv
    series_by: [Region, Purpose]
    labels: [Trips]
    lookback: 16
    horizon: 4
    val_split: 4  # Quarters, so 2015.
    test_split: 8
    standardize: true
trainer:
  max_epochs: 3
