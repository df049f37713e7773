"""Lay out a batch of waveforms as a model takes it: as they are, or as a pretrained model's feature extractor would."""

import ctypes
import inspect
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules import limits
from datamodules.columns.audio.augment import Masks, masked_waveform
from datamodules.columns.audio.clips import Waveform
from datamodules.errors import DataModuleError, OptionError
from datamodules.extras import optional
from datamodules.generators import borrowed_generators
from datamodules.index import Keys
from datamodules.loader.buffers import BufferPool
from datamodules.storage.virtual import VirtualPath

_FILES = "preprocessor_config.json", "processor_config.json", "config.json"
_FLOOR = 1e-10  # Whisper's least power.

Batch = dict[str, torch.Tensor]


class Extractor:
    """Makes each row of a batch from one clip alone, so that the others change only its padding."""

    rate: int
    longest: int | None = None
    """The most samples of a clip that the model takes."""

    def sample_bytes(self, samples: int) -> int:
        """Return about what a clip takes in a batch."""
        return 12 * samples

    def batch(
        self, waveforms: Sequence[Waveform], width: int | None, masks: Sequence[Masks | None], keys: Keys
    ) -> Batch:
        """Pad as for `width` samples, or else to the longest clip. `masks` are SpecAugment's."""
        raise NotImplementedError


class ClipError(Exception):
    """An extractor failed on a clip. The argument is its place in the batch."""


class Waveforms(Extractor):
    """Gives `input_values`, also for wav2vec2 and its kin.

    Where their extractor gives no mask, it normalises a padded batch over the padding too. This never does.
    """

    def __init__(self, rate: int, normalizes: bool = False, gives_mask: bool = True, padding: float = 0) -> None:
        self.rate, self._normalizes, self._gives_mask, self._padding = rate, normalizes, gives_mask, padding
        self._values, self._masks = BufferPool(), BufferPool(np.int64)

    def batch(
        self, waveforms: Sequence[Waveform], width: int | None, masks: Sequence[Masks | None], keys: Keys
    ) -> Batch:
        values = self._values.take((len(waveforms), width or max(map(len, waveforms))))
        for row, waveform, own in zip(values, waveforms, masks, strict=True):
            waveform = masked_waveform(waveform, own, self.rate)
            if self._normalizes:
                waveform = (waveform - waveform.mean()) / np.sqrt(waveform.var() + 1e-7)
            row[: len(waveform)], row[len(waveform) :] = waveform, self._padding
        if not self._gives_mask:
            return {"input_values": torch.from_numpy(values)}
        is_real = self._masks.take(values.shape)
        for row, length in zip(is_real, map(len, waveforms), strict=True):
            row[:length], row[length:] = 1, 0
        return {"input_values": torch.from_numpy(values), "attention_mask": torch.from_numpy(is_real)}


class WhisperFeatures(Extractor):
    """Transforms only the frames that touch the clip. All those of the silence after it have one value.

    It uses no BLAS, whose sums can depend on the number of threads.
    """

    longest: int

    def __init__(self, own: Any) -> None:
        from scipy.sparse import csr_array

        self.rate, self.longest, self._hop = own.sampling_rate, int(own.n_samples), own.hop_length
        self._window = torch.hann_window(own.n_fft).numpy()
        self._filters = csr_array(own.mel_filters.T.astype(np.float32))
        self._shape = own.feature_size, self.longest // self._hop
        self._pool = BufferPool()

    def sample_bytes(self, samples: int) -> int:
        return int(4 * self._shape[0] * self._shape[1])

    def batch(
        self, waveforms: Sequence[Waveform], width: int | None, masks: Sequence[Masks | None], keys: Keys
    ) -> Batch:
        features = self._pool.take((len(waveforms), *self._shape))
        for row, waveform, own in zip(features, waveforms, masks, strict=True):
            mels = self._mels(waveform)
            least = max(float(mels.max()) * 1e-8, _FLOOR)
            np.log10(np.maximum(mels, least, out=mels), out=mels)
            mels += 4
            mels /= 4
            if own:
                own.fill(mels, mels.mean())
            row[:, : mels.shape[1]], row[:, mels.shape[1] :] = mels, (np.log10(least) + 4) / 4
        return {"input_features": torch.from_numpy(features)}

    def _mels(self, waveform: Waveform) -> np.ndarray:
        size, half = len(self._window), len(self._window) // 2
        length = min(len(waveform) + size, self.longest)
        padded = np.zeros(length + 2 * half, np.float32)
        padded[half : half + len(waveform)] = waveform
        padded[:half], padded[-half:] = padded[2 * half : half : -1], padded[-half - 2 : -2 * half - 2 : -1]
        count = min(-(-(len(waveform) + half) // self._hop), self._shape[1])
        frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: self._hop][:count]
        parts = _spectra(frames * self._window).view(np.float32)
        parts *= parts
        return self._filters @ np.add(parts[:, ::2].T, parts[:, 1::2].T, order="C")


def _spectra(frames: np.ndarray) -> np.ndarray:
    """Use torch's transform, since its rounding is the extractor's. In each worker, it would start a thread a core."""
    set_threads = _thread_setter()
    before = set_threads(1)
    try:
        return torch.fft.rfft(torch.from_numpy(frames)).numpy()
    finally:
        set_threads(before)


@cache
def _thread_setter() -> Callable[[int], int]:
    """Return what sets MKL's threads for the calling thread alone, if torch has MKL. Its own setter is for all."""
    try:
        return ctypes.CDLL(torch._C.__file__).MKL_Set_Num_Threads_Local
    except (AttributeError, OSError):
        return int


class OwnExtractor(Extractor):
    """Calls the model's own extractor."""

    def __init__(self, own: Any) -> None:
        self._own, self.rate = own, own.sampling_rate
        self._shapes: dict[int, dict[str, tuple[int, ...]]] = {}
        self.longest = _longest_of(own)
        self._is_fixed = self._shapes_for(self.rate // 2) == self._shapes_for(self.rate)
        if self._is_fixed and self.longest is None:
            raise ValueError(f"{type(own).__name__} cuts clips to a length that it does not state")

    def sample_bytes(self, samples: int) -> int:
        size = 4 * sum(int(np.prod(shape)) for shape in self._shapes_for(self.rate).values())
        return size if self._is_fixed else size * samples // self.rate

    def batch(
        self, waveforms: Sequence[Waveform], width: int | None, masks: Sequence[Masks | None], keys: Keys
    ) -> Batch:
        made: list[dict[str, np.ndarray]] = []
        with borrowed_generators() as seed:  # Some add dither.
            for waveform, own, key in zip(waveforms, masks, keys.tolist(), strict=True):
                seed(key)
                try:
                    made.append(self._extracted(masked_waveform(waveform, own, self.rate)))
                except Exception as error:
                    raise ClipError(len(made)) from error
        batch = {}
        for name, first in made[0].items():
            shapes = [arrays[name].shape for arrays in made] + ([self._shapes_for(width)[name]] if width else [])
            is_float = first.dtype.kind == "f" and "mask" not in name
            shape = len(made), *map(max, zip(*shapes, strict=True))
            values = np.full(shape, self._own.padding_value if is_float else 0, np.float32 if is_float else first.dtype)
            for row, arrays in enumerate(made):
                values[row, ...][tuple(slice(size) for size in arrays[name].shape)] = arrays[name]
            batch[name] = torch.from_numpy(values)
        return batch

    def _extracted(self, waveform: Waveform) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            made = self._own(waveform, sampling_rate=self.rate, return_tensors="pt")
        arrays = {name: values[0].numpy() for name, values in made.items()}
        if not all(values.size and np.isfinite(values).all() for values in arrays.values()):
            raise ValueError("its features are empty or not finite")
        return arrays

    def _shapes_for(self, samples: int) -> dict[str, tuple[int, ...]]:
        if samples not in self._shapes:
            with borrowed_generators():
                made = self._extracted(np.sin(np.arange(samples) ** 2 / samples).astype(np.float32))
            self._shapes[samples] = {name: values.shape for name, values in made.items()}
        return self._shapes[samples]


def load_extractor(given: Any) -> Extractor:
    """Take a model's name on the Hub, its folder, or a `VirtualPath` of that. No weights and no code are fetched."""
    library = optional("transformers", "pretrained")
    try:
        own = _loaded(library.AutoFeatureExtractor, given)
        if not isinstance(own, library.SequenceFeatureExtractor):
            raise ValueError("it is not a model of sound")
        if type(own).__name__ == "Wav2Vec2FeatureExtractor":
            return Waveforms(own.sampling_rate, own.do_normalize, own.return_attention_mask, own.padding_value)
        is_whisper = type(own).__name__ == "WhisperFeatureExtractor"
        if is_whisper and not (own.dither or own.padding_value or own.return_attention_mask):
            return WhisperFeatures(own)
        return OwnExtractor(own)
    except DataModuleError:
        raise
    except Exception as error:  # The libraries raise nothing narrower.
        raise OptionError(
            f"`preprocessing` is {given}, which cannot be used: {' '.join(str(error).split())[:300].rstrip('.')}. "
            f"Set it to a model of sound, such as openai/whisper-tiny, or to a folder with its {_FILES[0]}."
        ) from error


def _loaded(auto: Any, given: Any) -> Any:
    if isinstance(given, VirtualPath):
        with tempfile.TemporaryDirectory() as folder:  # transformers reads only local files.
            top = given.parent if given.name in _FILES else given
            for file in filter(VirtualPath.is_file, (top / name for name in _FILES)):
                limits.TOKENIZER_FILE.check(file.stat().st_size, f"{file}, of `preprocessing`,")
                Path(folder, file.name).write_bytes(file.span().fetch())
            return _loaded(auto, Path(folder))
    path = Path(given).expanduser()
    path = path.parent if path.name in _FILES else path
    if any((path / name).is_file() for name in _FILES[:2]):
        return auto.from_pretrained(path, trust_remote_code=False)
    if not isinstance(given, str) or path.is_absolute() or given.startswith("."):
        raise ValueError(f"there is no {_FILES[0]} there")
    return auto.from_pretrained(given, trust_remote_code=False)


def _longest_of(own: Any) -> int | None:
    """Find the length at which an extractor would cut a clip. They have no common name for it."""
    if type(own).__name__ == "ASTFeatureExtractor":  # It counts frames of 25 ms, one each 10 ms.
        return int(own.sampling_rate // 40 + own.sampling_rate // 100 * own.max_length - 1)
    defaults = {name: parameter.default for name, parameter in inspect.signature(own).parameters.items()}
    stated = getattr(own, "n_samples", None), getattr(own, "nb_max_samples", None), defaults.get("max_length")
    return next((length for length in stated if isinstance(length, int)), None)
