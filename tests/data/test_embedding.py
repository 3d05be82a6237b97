from contextlib import nullcontext

import numpy as np
import pytest

from feal import data
from feal.data.embedding import embedded
from feal.errors import InputError
from feal.schema import agree


class Encoder:
    def __init__(self, key, function):
        self.key, self.weights, self.function, self.sizes = key, key, function, []

    def working(self):
        return nullcontext((2, 1))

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
    assert encode.sizes == [32, 32, 32]  # The first tells the width.
    embedded(images.dataset, other := Encoder("other", encode.function))
    assert other.sizes == [32, 32, 32]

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


def test_a_view_is_computed_once_and_only_for_the_rows_that_are_read(folder, whole):
    images, encode, steps = whole(folder), Encoder("pixels", lambda batch: batch.flatten(1)), []
    x = images.dataset.inputs.values / 255
    turned = np.rot90(x, 2, (2, 3))
    means = [x, (x + np.flip(x, 3)) / 2, (x + turned + x.swapaxes(2, 3) + turned.swapaxes(2, 3)) / 4]
    dataset = embedded(images.dataset, encode, ["none", "mirror", "all"], lambda *step: steps.append(step))
    (site,) = data.federate(dataset, images.config, 0).values()
    schema, every, few = agree({"a": site.summary()}), np.arange(40), [7, 38, 3]
    expected = [((mean - x.mean(0)) / x.std(0)).reshape(40, -1)[site.pool.rows] for mean in means]

    def computed():
        assert all(done <= total for done, total in steps)
        return [total for done, total in steps if done == total]

    np.testing.assert_allclose(site.pool.batch(few, schema), np.hstack(expected)[few], atol=1e-4)
    assert computed() == [40, 4 * 3]
    none, mirror, others = np.hsplit(site.pool.in_view(1).batch(every, schema).numpy(), 3)
    np.testing.assert_allclose(mirror, expected[1], atol=1e-4)
    assert (none.any(), others.any(), computed()[2:]) == (False, False, [37])
    fixed = embedded(images.dataset, encode, ["all"], lambda *step: steps.append(step))
    np.testing.assert_allclose(fixed.inputs.values, means[2].reshape(40, -1), atol=1e-6)
    np.testing.assert_allclose(site.pool.batch(every, schema), np.hstack(expected), atol=1e-4)
    assert computed()[3:] == [3 * 37]


def test_erased_rows_are_never_computed(folder, whole):
    encode = Encoder("ones", lambda batch: batch[:, :, 0, 0] * 0 + 1)
    dataset = embedded(whole(folder).dataset, encode, ["none", "mirror", "all"], erased=[0, 17])
    for table in dataset.everything().in_view(1).in_view(2).inputs.tables.means:
        assert np.flatnonzero(~table.values.any(axis=1)).tolist() == [0, 17]
