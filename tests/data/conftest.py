from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from feal import data
from feal.config import DataConfig
from feal.schema import agree


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes, pixels or a Pillow image under the test's folder. A number seeds a noise image."""

    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = np.random.default_rng(content).integers(0, 256, (8, 8, 3), np.uint8)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path, **options)
        return path

    return write


@pytest.fixture(scope="session")
def simulate():
    """Loads a source as a federation, with the schema on which its sites agree."""

    def run(source, seed=0, **settings):
        config = DataConfig(source=str(source), **settings)
        dataset = data.load(config)
        sites = data.federate(dataset, config, seed)
        schema = agree({name: site.summary() for name, site in sites.items()})
        samples = dataset.everything()
        return SimpleNamespace(
            config=config,
            dataset=dataset,
            sites=sites,
            schema=schema,
            ids=samples.ids,
            inputs=samples.batch(np.arange(len(samples)), schema).numpy(),
            described=data.describe(dataset, config, seed),
            warnings="\n".join(note for site in sites.values() for note in site.warnings),
        )

    return run


@pytest.fixture(scope="session")
def whole(simulate):
    """The same as one site with no test set, so that the pool is the data."""

    def run(source, **settings):
        found = simulate(source, **{"sites": 1, "site": "none", "split": "none", "test": 0.0} | settings)
        (found.site,) = found.sites.values()
        found.labels = found.site.pool_truth.labels
        if all(found.labels):
            found.targets = found.site.pool_truth.targets(np.arange(len(found.ids)), found.schema)
        return found

    return run
