# python cli.py fit --config configs/image_text.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageTextDataModule
  init_args:
    data_dir: data
    path: data/captions.csv
    image_size: 96
    batch_size: 64
trainer:
  max_epochs: 20
