# python cli.py fit --config configs/text_classification.yaml
# To fine-tune on your own table, add: --data.path train.csv --model.pretrained sentence-transformers/all-MiniLM-L6-v2
seed_everything: 0
data:
  class_path: datamodules.TextClassificationDataModule
  init_args:
    path: configs/sums.csv
trainer:
  max_epochs: 3
  log_every_n_steps: 1
