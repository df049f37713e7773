"""A model of sound at a URL is its local copy."""

from pathlib import Path

import numpy as np
import pytest
import transformers

from datamodules.errors import DataModuleError
from tests.audio.test_features import in_order, module, noise


def test_an_extractor_is_read_from_a_store(web, s3):
    transformers.WhisperFeatureExtractor(feature_size=32, chunk_length=1).save_pretrained("site/model")
    url, waveforms = f"{s3.upload(Path('site').absolute())}/model", [noise(900), noise(800)]
    expected = in_order(module(waveforms, preprocessing=Path("site/model")))
    np.testing.assert_equal(in_order(module(waveforms, preprocessing=f"{web.url}/model")), expected)
    np.testing.assert_equal(in_order(module(waveforms, preprocessing=url, storage_options=s3.options)), expected)
    with pytest.raises(DataModuleError, match=r"`preprocessing` is .*absent.*no preprocessor_config"):
        in_order(module(waveforms, preprocessing=f"{web.url}/absent"))
