"""The two ways from sound to labels: CTC gives one for each frame, and Whisper's decoder writes one after another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.extras import optional
from datamodules.loader.spelling import Spelling
from datamodules.models.baseline import widened
from datamodules.models.log_mel import LogMel, reach

SpeechBatch = dict[str, torch.Tensor]

_LEAST_SAMPLES = 400  # The first frame of wav2vec2.
_SPARE_TOKENS = 10
_GREEDY = {"num_beams": 1} | dict.fromkeys(("do_sample", "return_dict_in_generate", "synced_gpus"), False)


class Heard(NamedTuple):
    """What a model makes of a batch."""

    losses: torch.Tensor | None
    """Each clip's summed loss, if the batch has labels."""
    ids: list[list[int]]
    """The likeliest labels of each clip. In training there are none."""
    knows_start: torch.Tensor | None = None
    """In Whisper's training, whether it would start each clip as the labels do."""


class SmallListener(nn.Module):
    """Convolutions over log-mel frames, with logits for each 20 ms. Each layer looks further to both sides."""

    def __init__(self, sample_rate: int, vocab_size: int, width: int, layers: int) -> None:
        super().__init__()
        self.log_mel = LogMel(sample_rate)
        self.first = nn.Conv1d(self.log_mel.channels, width, 5, stride=2, padding=2)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 5, padding="same", dilation=2 ** (number % 4)) for number in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), last := nn.Linear(width, vocab_size))
        if vocab_size == Spelling.size:  # Among so many ids, finding the blank would take most of a short run.
            nn.init.constant_(last.bias[Spelling.blank], 5)

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, and how many of each clip's are real."""
        frames, is_real = self.log_mel(values, mask)
        states, is_real = self.first(frames.to(self.first.weight.dtype)).mT, is_real[:, ::2]
        for norm, layer in zip(self.norms, self.layers, strict=True):
            states = states + layer((nn.functional.gelu(norm(states)) * is_real[..., None]).mT).mT
        return self.head(states), is_real.sum(1)


def by_frames(net: Any, batch: SpeechBatch, spelling: Spelling) -> Heard:
    """Run a CTC model. In evaluation it hears each clip alone, since padding changes what wav2vec2 makes of one."""
    name, labels = getattr(net, "main_input_name", "input_values"), batch.get("labels")
    values, mask = batch[name], batch.get("attention_mask")
    lengths = reach(values != 0) if mask is None else mask.sum(1)
    if net.training:
        logits, counts = _logits(net, values, lengths, gives_mask=mask is not None)
        each = [own[:count] for own, count in zip(logits, counts.tolist(), strict=True)]
    else:
        clips = zip(values, lengths.clamp(min=1), strict=True)
        each = [_logits(net, own[None, :length], length[None], gives_mask=False)[0][0] for own, length in clips]
    paths = [] if net.training else [own.argmax(1).unique_consecutive().tolist() for own in each]
    ids = [[token for token in path if token not in (spelling.blank, spelling.unknown)] for path in paths]
    return Heard(None if labels is None else _ctc_losses(each, labels, spelling.blank), ids)


def _logits(net: Any, values: torch.Tensor, lengths: torch.Tensor, gives_mask: bool) -> tuple[Any, Any]:
    if values.ndim == 2 and not isinstance(net, SmallListener):
        values = nn.functional.pad(values, (0, max(_LEAST_SAMPLES - values.shape[1], 0)))
        lengths = lengths.clamp(min=_LEAST_SAMPLES)
    mask = (torch.arange(values.shape[1], device=values.device) < lengths[:, None]).long()
    if isinstance(net, SmallListener):
        return net(values, mask)
    logits = net(values, attention_mask=mask if gives_mask else None).logits
    return logits, net._get_feat_extract_output_lengths(lengths)


def _ctc_losses(logits: Sequence[torch.Tensor], labels: torch.Tensor, blank: int) -> torch.Tensor:
    """CTC needs a frame for each label, and one between equal labels. A clip with fewer has its frames repeated."""
    is_real = labels >= 0
    needed = is_real.sum(1) + (is_real[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)
    each = [
        own if len(own) >= count else own.repeat_interleave(-(-count // len(own)), 0)
        for own, count in zip(logits, needed.tolist(), strict=True)
    ]
    logs, counts = widened(nn.utils.rnn.pad_sequence(each)).log_softmax(2), torch.tensor(list(map(len, each)))
    return nn.functional.ctc_loss(logs, labels.clamp(min=0), counts, is_real.sum(1), blank, reduction="none")


def by_decoder(net: Any, batch: SpeechBatch, spelling: Spelling) -> Heard:
    """Run Whisper. It writes after the labels' prefix, with a language put in for the clips where it expects one.

    A published Whisper writes nonsense after a prefix without a language, until training has taught it that prefix.
    """
    features, labels, losses = batch["input_features"], batch.get("labels"), None
    encoded = net.get_encoder()(features)
    if labels is not None:
        if labels[0, : len(spelling.prefix) - 1].tolist() != list(spelling.prefix[1:]):
            raise OptionError("The labels name another `language` than the model's. Give the Trainer their DataModule.")
        before = nn.functional.pad(labels[:, :-1].clamp(min=0), (1, 0), value=spelling.prefix[0])
        logits = widened(net(encoder_outputs=encoded, decoder_input_ids=before, use_cache=False).logits)
        losses = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        losses = losses.view(labels.shape).sum(1)
        if net.training:
            knows_start = _likeliest_seconds(net, logits[:, 0], spelling) == spelling.prefix[1]
            return Heard(losses, [], knows_start.all())
    firsts = torch.full((len(features), 1), spelling.prefix[0], device=features.device)
    logits = net(encoder_outputs=encoded, decoder_input_ids=firsts, use_cache=False).logits
    seconds = _likeliest_seconds(net, logits[:, 0], spelling)
    # Nobody says a token in each 20 ms, but a model that repeats itself goes on. The padding is one frame, repeated.
    counts = reach((features != features[..., -1:]).any(1)) // 2 + _SPARE_TOKENS
    ids: dict[int, list[int]] = {}
    for second in seconds.unique().tolist():
        start, rows = list(spelling.prefix), (seconds == second).nonzero()[:, 0]
        if second != start[1]:
            start[1:1] = second, net.generation_config.task_to_id["transcribe"]
        states = replace(encoded, last_hidden_state=encoded.last_hidden_state[rows])
        ids.update(zip(rows.tolist(), _written(net, states, start, counts[rows]), strict=True))
    return Heard(losses, [ids[row] for row in sorted(ids)])


def open_languages(net: Any, spelling: Spelling) -> list[int]:
    """Return the tokens of Whisper's languages, if the labels name none."""
    languages = getattr(net.generation_config, "lang_to_id", None)
    return list(languages.values()) if languages and len(spelling.prefix) == 2 else []


def _likeliest_seconds(net: Any, logits: torch.Tensor, spelling: Spelling) -> torch.Tensor:
    """Return what follows the start token for each clip: the labels' next token, or a language that is likelier."""
    choices = torch.tensor([spelling.prefix[1], *open_languages(net, spelling)], device=logits.device)
    return choices[logits[:, choices].argmax(1)]


def _written(net: Any, encoded: Any, start: list[int], counts: torch.Tensor) -> list[list[int]]:
    starts = torch.tensor([start], device=counts.device).repeat(len(counts), 1)
    most = counts.clamp(max=net.config.max_target_positions - len(start)).tolist()
    # Whisper's own `generate` would choose a prefix, and encode the clips again.
    written = optional("transformers", "pretrained").GenerationMixin.generate(
        net,
        encoder_outputs=encoded,
        decoder_input_ids=starts,
        attention_mask=torch.ones_like(starts),  # Whisper ignores it, but `generate` asks for one.
        max_length=len(start) + max(most),
        use_cache=True,
        **_GREEDY,
    )
    return [row[:count] for row, count in zip(written[:, len(start) :].tolist(), most, strict=True)]
