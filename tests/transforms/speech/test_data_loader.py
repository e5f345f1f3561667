"""``load_batches`` is a dataset for PyTorch. The engine that writes is FnApiRunner."""

import pytest

import beam_dataflow as df
from tests.transforms.io.test_load_batches import written

pytestmark = [pytest.mark.speech, pytest.mark.filterwarnings("ignore:.*use of fork")]


@pytest.mark.parametrize("kind", ["npy", "parquet", "pipeline"])
def test_a_shuffled_epoch_with_two_workers_has_each_window_once(kind, tmp_path):
    from torch.utils.data import DataLoader

    path, samples = written(kind, tmp_path)
    loader = DataLoader(df.load_batches(path), None, shuffle=True, num_workers=2, timeout=120)
    epoch = [batch.data.tolist() for _, batch in loader]
    assert sorted(epoch) == sorted(samples.tolist())
    assert epoch != samples.tolist()
