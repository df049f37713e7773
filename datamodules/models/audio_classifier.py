"""A model of the classes, tags or numbers of sounds: a small network on log-mel features, or a pretrained one."""

from inspect import signature
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import widened
from datamodules.models.data import NamesTargets
from datamodules.models.log_mel import LogMel, check_rate, reach
from datamodules.models.pretrained import save_sound_model, transformers_model
from datamodules.models.sequence_classifier import Inputs, SequenceClassifier

_STRIDES = 1, 2, 2, 1
_FEWEST_SAMPLES = 800
"""wav2vec2 and its kin need 400 for a frame, and SEW pools two."""


class AudioClassifier(SequenceClassifier):
    """Pools a few convolutions over log-mel frames, or fine-tunes a pretrained model with a new head.

    In evaluation, a clip's outputs depend neither on its padding nor on the rest of its batch.

    Args:
        num_classes: The number of classes. The command line takes it from the data, as it does the next three.
        sample_rate: The samples in each second of a batch.
        task: One class for each clip, several, or numbers.
        num_outputs: How many numbers a regression predicts.
        width: The channels of each convolution.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
        pretrained: A Hugging Face model to fine-tune, such as `facebook/wav2vec2-base-960h`, an AST, or
            `openai/whisper-tiny` for its encoder. It is `net`.
        pretrained_lr_scale: The pretrained layers learn at this share of `lr`, and the new head at `lr` itself.
    """

    def __init__(
        self,
        num_classes: int | None,
        sample_rate: int = 16000,
        task: Literal["multiclass", "multilabel", "regression"] = "multiclass",
        num_outputs: int | None = None,
        width: int = 96,
        lr: float = 2e-3,
        weight_decay: float = 0.05,
        pretrained: str | None = None,
        pretrained_lr_scale: float = 0.025,
    ) -> None:
        super().__init__(task, num_outputs if task == "regression" else num_classes, lr, weight_decay)
        self.save_hyperparameters()
        if pretrained is None:
            self.net = _Convolutions(sample_rate, width, self.outputs)
        else:
            self.net = transformers_model("AutoModelForAudioClassification", pretrained, num_labels=self.outputs)
            if hasattr(self.net, "freeze_feature_encoder"):
                self.net.freeze_feature_encoder()
                self.net.config.apply_spec_augment = False  # Its two spans of 0.2 s would hide all of a short clip.

    def pretrained_layers(self) -> nn.Module:
        return getattr(self.net, "encoder", self.net.base_model)  # Whisper's classifier is its own base model.

    def forward(self, batch: Inputs) -> torch.Tensor:
        """Return the logits, or a regression's values in the targets' own units."""
        values = batch.get("input_values", batch.get("input_features"))
        if values is None:
            raise OptionError(f"This model needs `input_values` or `input_features`, but a batch has {list(batch)}.")
        name, mask = self.hparams["pretrained"], batch.get("attention_mask")
        takes_waveforms = self._is_small or hasattr(self.net.config, "conv_stride")
        if takes_waveforms != (values.ndim == 2):
            raise OptionError(
                f"{name} cannot take the batch's inputs, of shape {tuple(values.shape)}. Set `preprocessing` to {name}."
                if name
                else "The default model takes waveforms, but `preprocessing` gives a pretrained model's features. "
                "Name that model in `--model.pretrained`, or leave `preprocessing` out."
            )
        if not takes_waveforms:
            taken = signature(self.net.forward).parameters.keys() - {"labels"}
            return self.in_units(self.net(**{key: own for key, own in batch.items() if key in taken}).logits)
        lengths = reach(values != 0 if mask is None else mask)  # Some processors give no mask.
        if self._is_small:
            check_rate(self)
            is_real = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
            return self.in_units(self.net(values, is_real))
        return self.in_units(self._of_waveforms(values, lengths.clamp(min=_FEWEST_SAMPLES)))

    def save_pretrained(self, folder: str | Path, data: NamesTargets) -> None:
        """Write a `pretrained` model for transformers, with the feature extractor and the names of its DataModule."""
        save_sound_model(self._net_to_save(data), folder, getattr(data, "preprocessing", None))

    def _of_waveforms(self, values: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        values = nn.functional.pad(values, (0, max(_FEWEST_SAMPLES - values.shape[1], 0)))
        if self.training:
            mask = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
            return self.net(values, attention_mask=mask.long()).logits
        # Their first layers hear padding in spite of a mask.
        return torch.cat([self.net(clip[None, :n]).logits for clip, n in zip(values, lengths.tolist(), strict=True)])


class _Convolutions(nn.Module):
    """Padding is 0 before each convolution, as it would be at a clip's end, and the norms are those of one frame."""

    def __init__(self, sample_rate: int, width: int, outputs: int) -> None:
        super().__init__()
        self.log_mel = LogMel(sample_rate)
        inputs = self.log_mel.channels, *[width] * (len(_STRIDES) - 1)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(n, width, 5, step, 2) for n, step in zip(inputs, _STRIDES, strict=True)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in _STRIDES)
        self.head = nn.Linear(2 * width, outputs)

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        frames, is_real = self.log_mel(values, mask)
        frames = frames.to(dtype := self.head.weight.dtype)
        for convolution, norm, step in zip(self.convolutions, self.norms, _STRIDES, strict=True):
            is_real = is_real[:, ::step]
            frames = norm(convolution(frames).mT).mT.relu() * is_real[:, None]
        means = widened(frames).sum(2) / is_real.sum(1, keepdim=True)
        return self.head(torch.cat([means.to(dtype), frames.amax(2).to(dtype)], 1))
