"""Solve Burgers' equation with a physics-informed network, and compare it with a reference solution.

    u_t + u u_x = (0.01 / pi) u_xx,    u(x, 0) = -sin(pi x),    u(-1, t) = u(1, t) = 0

Run `python examples/burgers.py burgers_shock.mat`. That file, by Raissi, Perdikaris and Karniadakis, is in the GitHub
repository maziarraissi/PINNs. Training never sees it.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch import Tensor, nn

from datamodules import ArrayDataModule, CollocationDataModule, CombinedDataModule, DataModuleError
from datamodules.extras import optional
from datamodules.storage.outputs import require_writable, writing

VISCOSITY = 0.01 / math.pi


def on_the_walls(size: int, generator: torch.Generator) -> dict[str, Tensor]:
    """Draw points at x = -1 and x = 1."""
    side = torch.randint(2, (size, 1), generator=generator)
    return {"x": 2.0 * side - 1, "t": torch.rand(size, 1, generator=generator)}


def initial_state(inputs: dict[str, Tensor]) -> Tensor:
    """Return u at t = 0."""
    return -torch.sin(math.pi * inputs["x"])


def constraints() -> CombinedDataModule:
    """Return fresh interior, boundary and initial points for every step."""
    interior = CollocationDataModule(bounds={"x": (-1, 1), "t": (0, 1)}, method="sobol", batch_size=1024)
    boundary = CollocationDataModule(sample_fn=on_the_walls, labels={"u": 0}, batch_size=64)
    initial = CollocationDataModule(
        bounds={"x": (-1, 1), "t": 0}, method="sobol", labels={"u": initial_state}, weights={"u": 10}, batch_size=128
    )
    parts = {"interior": interior, "boundary": boundary, "initial": initial}
    return CombinedDataModule(modules=dict(parts), steps_per_epoch=1000, num_workers=0)


class BurgersNetwork(LightningModule):
    """A perceptron from (x, t) to u.

    Args:
        width: The units of each hidden layer.
        depth: The number of hidden layers.
        lr: The highest learning rate of the cycle.
    """

    def __init__(self, width: int = 32, depth: int = 4, lr: float = 1e-2) -> None:
        super().__init__()
        self.save_hyperparameters()
        layers = [nn.Linear(width if number else 2, width) for number in range(depth)]
        for layer in layers:
            nn.init.xavier_normal_(layer.weight)
        self.net = nn.Sequential(*(step for layer in layers for step in (layer, nn.Tanh())), nn.Linear(width, 1))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.net(torch.cat([x, 2 * t - 1], 1))

    def residual(self, x: Tensor, t: Tensor) -> Tensor:
        """Return by how much the equation fails at each point."""
        u = self(x.requires_grad_(), t.requires_grad_())
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return u_t + u * u_x - VISCOSITY * u_xx

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        loss = self.residual(**batch["interior"].inputs).square().mean()
        for inputs, labels, weights in batch["boundary"], batch["initial"]:
            loss = loss + (weights.get("u", 1) * (self(**inputs) - labels["u"]).square()).mean()
        if batch_idx % 50 == 0:
            self.log("train_loss", loss, prog_bar=True, batch_size=1)
        return loss

    def configure_optimizers(self) -> Any:
        lr, steps = self.hparams["lr"], int(self.trainer.estimated_stepping_batches)
        optimizer = torch.optim.Adam(self.parameters(), lr, betas=(0.95, 0.99), fused=True)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.05, cycle_momentum=False)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


def read_reference(path: Path) -> list[Tensor]:
    """Return x, t and u at each point of the file's grid, with a row for each x."""
    options: dict[str, Any] = {"full_batch": True, "val_split": 0, "sampler": "sequential"}
    grid = ArrayDataModule(path=path, inputs=["x", "t"], labels=["u"], aliases={"u": "usol"}, grid=True, **options)
    ((inputs, labels, _),) = grid.train_dataloader()
    return [values.view(len(inputs["x"].unique()), -1) for values in (inputs["x"], inputs["t"], labels["u"])]


def draw(x: Tensor, t: Tensor, exact: Tensor, predicted: Tensor, title: str) -> Any:
    """Return a figure of the solution, its error, and three moments in time."""
    figure = optional("matplotlib.figure", "plots").Figure(figsize=(11, 6.5), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplot_mosaic("uuueee;aabbcc")
    for key, name, field in ("u", "Predicted u", predicted), ("e", "Predicted u - reference", predicted - exact):
        limit = float(field.abs().max())
        figure.colorbar(axes[key].pcolormesh(t.numpy(), x.numpy(), field, cmap="RdBu_r", vmin=-limit, vmax=limit))
        axes[key].set(title=name, xlabel="t", ylabel="x")
    for quarter, key in enumerate("abc", 1):
        moment = t.shape[1] * quarter // 4
        axes[key].plot(x[:, moment], exact[:, moment], color="0.7", linewidth=4, label="Reference")
        axes[key].plot(x[:, moment], predicted[:, moment], "--", color="tab:red", label="Predicted")
        axes[key].set(title=f"t = {t[0, moment]:.2f}", xlabel="x", ylabel="u", ylim=(-1.1, 1.1))
    axes["a"].legend(loc="lower left", fontsize="small")
    return figure


def main(arguments: list[str] | None = None) -> float:
    """Train, plot, and return the relative L2 error."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="burgers_shock.mat")
    parser.add_argument("--steps", type=int, default=6000, help="training steps (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the points (default: %(default)s)")
    parser.add_argument("--plot", type=Path, default="burgers.png", help="the picture to write (default: %(default)s)")
    args = parser.parse_args(arguments)
    try:
        optional("matplotlib", "plots")
        x, t, exact = read_reference(args.reference)
        require_writable(args.plot, "--plot")
    except DataModuleError as mistake:
        parser.error(str(mistake))
    args.plot.parent.mkdir(parents=True, exist_ok=True)

    seed_everything(args.seed)
    model = BurgersNetwork()
    trainer = Trainer(max_steps=args.steps, devices=1, gradient_clip_val=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, datamodule=constraints())

    with torch.no_grad():
        predicted = model(x.reshape(-1, 1), t.reshape(-1, 1)).view_as(exact)
    error = float((predicted - exact).norm() / exact.norm())
    with writing(args.plot, "--plot") as file:
        draw(x, t, exact, predicted, f"Burgers' equation: relative L2 error {error:.2%}").savefig(file, dpi=110)
    print(f"Relative L2 error: {error:.2%}. The plot is in {args.plot}.")
    return error


if __name__ == "__main__":
    torch.set_num_threads(1)  # The layers are too small to share among threads.
    main()
