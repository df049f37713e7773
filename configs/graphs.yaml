# python cli.py fit --config configs/graphs.yaml
# Any PyTorch Geometric data set can take the place of these random graphs.
seed_everything: 0
data:
  class_path: datamodules.GraphDataModule
  init_args:
    graphs:
      class_path: torch_geometric.datasets.FakeDataset
      init_args:
        num_graphs: 200
        avg_num_nodes: 20
        avg_degree: 3
        num_channels: 8
        num_classes: 2
        task: graph
    batch_size: 32
    test_split: 0.1
trainer:
  max_epochs: 10
  log_every_n_steps: 5
