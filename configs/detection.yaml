# python cli.py fit --config configs/detection.yaml
seed_everything: 0
data:
  class_path: datamodules.DetectionDataModule
  init_args:
    data_dir: data/coco
    path: data/coco/annotations/instances_train2017.json
    image_size: 256
    batch_size: 16
trainer:
  max_epochs: 20
