"""Each limit, in a process of its own that has little memory and processor time to spend."""

import io
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import nibabel
import numpy as np
import pytest

LOAD_EACH = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from feal import data
from feal.config import DataConfig
from feal.errors import InputError
for source in sys.argv[1:]:
    try:
        print(data.describe(data.load(config := DataConfig(source=source)), config, 0)["samples"], "samples")
    except InputError as error:
        print(error)
print("torch" in sys.modules)
"""


def png_header(side):
    chunks = (b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def npz_header(*shape):
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("x.npy", header.getvalue())
    return archive.getvalue()


def nifti_header(*shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    return header.binaryblock + bytes(4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
@pytest.mark.slow
def test_input_past_a_limit_is_refused_within_little_memory_and_time(save):
    rows = range(1001)
    cases = {
        save("large/a/1.png", png_header(10_000)).parents[1]: "over 80,000,000 pixels",
        save("vast/a/1.png", png_header(100_000)).parents[1]: "over 80,000,000 pixels",
        save("scans/a/1.nii", nifti_header(2000, 2000, 2000)).parents[1]: "over 500,000,000 voxels",
        save("wide.csv", "x," * 100_001 + "label\n"): "over 100,000 columns",
        save("line.csv", "x" * (17 << 20)): "has a line of",
        save(
            "classes.csv", "x,label\n" + "".join(f"1,{i}\n" for i in rows)
        ): "over 1,000 different values of 'label'",
        save(
            "sites.csv", "x,label,site\n" + "".join(f"1,a,{i}\n" for i in rows)
        ): "over 1,000 different values of 'site'",
        save("words.csv", "x,label\n" + "".join(f"w{i},a\n" * 3 for i in rows)): "over 1,000 different words",
        save("bytes.npz", npz_header(10**7, 10**4)): "past the limit",
        save("samples.npz", npz_header(10**8, 1)): "past the limit",
        save("features.npz", npz_header(1, 10**9)): "the limit is 100,000",
        "digits": "999 samples",
    }
    command = [sys.executable, "-c", LOAD_EACH, *map(str, cases)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    *messages, imported_torch = done.stdout.splitlines()
    for message, expected in zip(messages, cases.values(), strict=True):
        assert expected in message
    assert imported_torch == "False"
