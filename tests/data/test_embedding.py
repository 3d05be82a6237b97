import numpy as np
import pytest

from feal import data
from feal.data.embedding import embedded
from feal.errors import InputError
from feal.schema import agree


class Encoder:
    def __init__(self, key, function):
        self.key, self.weights, self.function, self.sizes = key, key, function, []

    def __call__(self, batch):
        self.sizes.append(len(batch))
        return self.function(batch).numpy()


@pytest.fixture
def folder(save, tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))
    for i in range(40):
        save(f"set/{i % 2}/{i}.png", i)
    return tmp_path / "set"


def test_features_are_computed_once_in_equal_batches(folder, whole):
    images, encode = whole(folder), Encoder("mean", lambda batch: batch.mean((2, 3)))
    dataset = embedded(images.dataset, encode)
    embedded(data.load(images.config), encode)
    assert encode.sizes == [32, 32]
    embedded(images.dataset, other := Encoder("other", encode.function))
    assert other.sizes == [32, 32]

    (site,) = data.federate(dataset, images.config, 0).values()
    schema, means, every = agree({"a": site.summary()}), images.inputs.mean((2, 3)), np.arange(40)
    assert (schema.modality, schema.shape, schema.encoded.shape) == ("table", (3,), (3, 8, 8))
    np.testing.assert_allclose(
        site.pool.batch(every, schema), (means - means.mean(0)) / means.std(0), atol=1e-4
    )
    np.testing.assert_array_equal(site.pool.thumbnails(every), images.site.pool.thumbnails(every))

    new = embedded(data.load_like(folder / site.pool.ids[5], schema, images.config), encode)
    np.testing.assert_array_equal(new.everything().batch([0], schema), site.pool.batch([5], schema))
    with pytest.raises(InputError, match="volumes or audio only"):
        embedded(dataset, encode)


def test_views_are_averaged_and_each_is_computed_once(folder, whole):
    images, encode = whole(folder), Encoder("pixels", lambda batch: batch.flatten(1))
    x = images.dataset.inputs.values / 255
    turned = np.rot90(x, 2, (2, 3))
    expected = [x, (x + np.flip(x, 3)) / 2, (x + turned + x.swapaxes(2, 3) + turned.swapaxes(2, 3)) / 4]
    found = embedded(images.dataset, encode, ["none", "mirror", "all"]).inputs.values
    np.testing.assert_allclose(found, np.hstack([e.reshape(40, -1) for e in expected]), atol=1e-6)
    np.testing.assert_array_equal(embedded(images.dataset, encode, ["all"]).inputs.values, found[:, -192:])
    assert len(encode.sizes) == 5 * 2
