import io

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto

from feal.engines.flower import wire
from feal.engines.flower.relay import SimulationBroken, Update
from feal.engines.flower.simulation import federation
from feal.errors import FealError, InputError, WaitingForLabels
from feal.evaluation.scoring import Evaluate
from feal.federation.messages import Computed, Failure


def test_messages_cross_flowers_serialisation_unchanged():
    arrays = {"weight": np.float32([[1, 2], [3, np.pi]]).T, "count": np.array(7), "none": np.zeros((0, 3))}
    sent = {
        "../x": Evaluate(cycle=2, omega=[0.1 + 0.2], novel=[], all_labels=True, arrays=arrays),
        "Zürich": Computed(arrays=arrays),
    }
    job = wire.Job("{}", "a run")

    content = recorddict_from_proto(recorddict_to_proto(wire.pack_requests(job, sent)))

    assert wire.job_in(content) == job
    assert sorted(wire.sites_in(content)) == sorted(sent)
    for site, message in sent.items():
        received = wire.unpack(content, site)
        assert (type(received), received.model_dump()) == (type(message), message.model_dump())
        for name, array in arrays.items():
            np.testing.assert_array_equal(received.arrays[name], array, strict=True)


def pickled():
    file = io.BytesIO()
    np.save(file, np.array([{}]), allow_pickle=True)
    return file.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        {"fields/a": ConfigRecord({})},
        {"fields/a": ConfigRecord({"kind": "Nonsense", "json": "{}"})},
        {"fields/a": ConfigRecord({"kind": "Computed", "json": "{"})},
        {"fields/a": ConfigRecord({"kind": "Computed", "json": '{"extra": 1}'})},
        {"arrays/a": ConfigRecord({})},
        {"arrays/a": ArrayRecord({"w": Array("float32", (1,), "numpy.ndarray", b"cut")})},
        {"arrays/a": ArrayRecord({"w": Array("object", (1,), "numpy.ndarray", pickled())})},
    ],
)
def test_a_malformed_reply_is_a_failure_of_that_site_alone(damage):
    content = RecordDict({**wire.pack({"a": Computed(), "b": Computed()}), **damage})
    assert isinstance(wire.unpack(content, "a"), Failure)
    assert wire.unpack(content, "b") == Computed()


@pytest.mark.parametrize("kind", [FealError, InputError, WaitingForLabels, SimulationBroken])
def test_an_error_is_raised_again_in_the_calling_process(kind):
    ending = Update.model_validate_json(Update.failure(kind("It went wrong.")).model_dump_json())
    with pytest.raises(kind) as raised:
        ending.raise_error()
    assert (type(raised.value), str(raised.value)) == (kind, str(kind("It went wrong.")))


@pytest.mark.parametrize(
    ("sites", "threads", "cores", "gpus", "nodes", "cpus", "share"),
    [
        (4, 1, 2, 0, 4, 2, 0),
        (100, 1, 2, 0, 8, 2, 0),
        (4, 8, 2, 0, 4, 8, 0),
        (3, 2, 64, 1, 3, 6, 0.333),
        (3, 1, 64, 2, 3, 3, 0.5),
        (2, 1, 64, 8, 2, 2, 1),
    ],
)
def test_every_actor_fits_the_cores_and_a_single_gpu(sites, threads, cores, gpus, nodes, cpus, share):
    assert federation(sites, threads, cores, gpus) == {
        "num-supernodes": nodes,
        "client-resources-num-cpus": threads,
        "client-resources-num-gpus": share,
        "init-args-num-cpus": cpus,
        "init-args-num-gpus": gpus,
    }
