# python cli.py fit --config configs/voc_segmentation.yaml
seed_everything: 0
data:
  class_path: datamodules.VOCSegmentationDataModule
  init_args:
    image_size: 384
    batch_size: 16
    color_jitter: 0.3
trainer:
  max_epochs: 50
