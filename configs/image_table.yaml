# python cli.py fit --config configs/image_table.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageTableDataModule
  init_args:
    data_dir: data
    path: data/train.csv
    image_size: 128
    batch_size: 32
trainer:
  max_epochs: 20
