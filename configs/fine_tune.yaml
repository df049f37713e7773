# python cli.py crossval --config configs/fine_tune.yaml --data.data_dir photos
seed_everything: 0
model:
  init_args:
    pretrained: timm/resnet18.a1_in1k
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    batch_size: 16
    crop_scale: 0.5
trainer:
  max_epochs: 8
