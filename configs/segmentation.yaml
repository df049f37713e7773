# python cli.py fit --config configs/segmentation.yaml --data.data_dir camvid
seed_everything: 0
data:
  class_path: datamodules.SegmentationDataModule
  init_args:
    data_dir: data
    ignore_index: 11  # CamVid's unlabelled pixels. Most data sets use the default, 255.
    image_size: [144, 192]
    batch_size: 8
trainer:
  max_epochs: 20
