import os

import pytest

# Two test workers already fill a small machine, and the peers have no business on the network.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(tmp_path_factory, worker_id):
    """Tests start cold and leave the user's cache alone. Parallel workers share one."""
    base = tmp_path_factory.getbasetemp()
    os.environ["QCONV_CACHE_DIR"] = str((base if worker_id == "master" else base.parent) / "kernels")
