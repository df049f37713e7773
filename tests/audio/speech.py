"""Clips with transcripts, and tiny models of speech with random weights."""

import json
from pathlib import Path
from string import ascii_uppercase

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests.audio import sounds

WORDS = "a", "be", "sea"


def said(number):
    """Return a transcript that is short enough for the clip of this number, and its speaker."""
    return {"text": WORDS[number % 3], "speaker": sounds.about(number)["speaker"]}


def write_manifest(texts, seconds=None, name="train", first=0):
    """Write a clip for each text, by default of 0.3 to 0.6 s. A text of None is left out of its row."""
    rows = []
    for row, text in enumerate(texts):
        waveform = sounds.waveform(number := first + row, 16000, seconds[row] if seconds else 0.3 + row % 4 / 10)
        path = sounds.write_sound(Path(f"data/{name}/{number}.wav").absolute(), waveform, 16000)
        rows.append({"audio_filepath": str(path)} | ({} if text is None else {"text": text}))
    Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"{name}.jsonl"


def save_letters(folder, letters=ascii_uppercase):
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokens = "<pad>", "<s>", "</s>", "<unk>", "|", *letters
    (vocabulary := Path(folder, "vocab.json")).write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(vocabulary)).save_pretrained(folder)
    return folder


def save_wav2vec2(folder="wav2vec2", has_head=True):
    """Like the base model, it normalises over time and takes no mask."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(vocab_size=31, conv_dim=[8] * 7, initializer_range=0.5, **sizes, **positions)
    (transformers.Wav2Vec2ForCTC if has_head else transformers.Wav2Vec2Model)(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(return_attention_mask=False).save_pretrained(folder)
    return save_letters(folder) if has_head else folder


def save_whisper(folder="whisper", most_labels=40):
    """It hears one second, and spells in bytes. It knows two languages."""
    torch.manual_seed(0)
    names = "endoftext", "startoftranscript", "en", "zh", "translate", "transcribe", "notimestamps"
    special = [f"<|{name}|>" for name in names]
    ids = {token: number for number, token in enumerate([*sorted(ByteLevel.alphabet()), *special])}
    transformers.WhisperTokenizer(ids, [], additional_special_tokens=special).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256),
        vocab_size=len(ids),
        d_model=16,
        init_std=0.5,
        max_source_positions=50,
        max_target_positions=most_labels,
        decoder_start_token_id=257,
        begin_suppress_tokens=[256],
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config._from_model_config = False
    vars(model.generation_config).update(
        is_multilingual=True,
        lang_to_id={"<|en|>": 258, "<|zh|>": 259},
        task_to_id={"translate": 260, "transcribe": 261},
        forced_decoder_ids=[[1, None], [2, 261]],
        no_timestamps_token_id=262,
        max_length=most_labels,
    )
    model.save_pretrained(folder)
    return folder
