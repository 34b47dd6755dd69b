# The devices, options and private cache folder of the Python tests.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

# Set before fuser is imported, and afresh in each xdist worker.
os.environ["FUSER_CACHE_DIR"] = tempfile.mkdtemp(prefix="fuser-tests-")
atexit.register(shutil.rmtree, os.environ["FUSER_CACHE_DIR"], ignore_errors=True)
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
sys.path.append(str(Path(__file__).parents[2] / "tools"))
pytest.register_assert_rewrite("idioms", "support")


def _device(name):
    import torch
    from support import Device

    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return Device(name)


@pytest.fixture(params=["sim", "cuda"])
def device(request):
    """The simulator with every check on, then the GPU. `-k cuda` picks one."""
    return _device(request.param)


@pytest.fixture(params=["sim"])
def sim(request):
    return _device(request.param)


@pytest.fixture(params=["cuda"])
def cuda(request):
    return _device(request.param)
