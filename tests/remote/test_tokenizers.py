"""A tokenizer at a URL is its local copy, with all its templates."""

import json
from pathlib import Path

import pytest

import datamodules as dm

transformers = pytest.importorskip("transformers")
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
MESSAGES = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]


def tokens(tokenizer, **options):
    data = dm.ChatDataModule(val_path="talks.jsonl", tokenizer=tokenizer, num_workers=0, **options)
    return next(iter(data.val_dataloader()))["input_ids"][0].tolist()


@pytest.fixture
def saved():
    Path("talks.jsonl").write_text(json.dumps({"messages": MESSAGES, "tools": TOOLS}))
    dm.ChatDataModule(path="talks.jsonl").save_tokenizer("site/tokenizer")
    return transformers.AutoTokenizer.from_pretrained("site/tokenizer")


def test_further_templates_are_kept(web, s3, saved):
    plain = saved.chat_template
    saved.chat_template = {"default": plain, "rag": f"R{plain}", "tool_use": "{{ tools | tojson }}" + plain}
    saved.save_pretrained("site/tokenizer")
    expected = saved.apply_chat_template(MESSAGES, tools=TOOLS, return_dict=True)["input_ids"]
    url = f"{s3.upload(Path('site').absolute())}/tokenizer"
    assert tokens(f"{web.url}/tokenizer") == tokens(url, storage_options=s3.options) == expected
    dm.ChatDataModule(path="talks.jsonl", tokenizer=url, storage_options=s3.options).save_tokenizer("again")
    assert transformers.AutoTokenizer.from_pretrained("again").chat_template == saved.chat_template


@pytest.mark.filterwarnings("ignore:.*`tools` that the chat template does not list")
def test_the_template_of_a_processor_is_found(web, saved):
    Path("site/tokenizer/chat_template.jinja").unlink()
    Path("site/tokenizer/chat_template.json").write_text(json.dumps({"chat_template": saved.chat_template}))
    expected = saved.apply_chat_template(MESSAGES, return_dict=True)["input_ids"]
    assert tokens(f"{web.url}/tokenizer") == tokens("site/tokenizer") == expected
