import threading
from functools import partial

import pytest
import torch
from PIL import Image
from support.hub_server import TOKEN, Hub
from support.processes import run_python
from support.synthetic import SAMPLE_PATH, write_artery_vein_dataset, write_dataset

import retina_nets


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def set_thread_count():
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


@pytest.fixture(scope="session")
def photo():
    """The sample photo, at about the size of DRIVE's."""
    resized = Image.open(SAMPLE_PATH).resize((560, 560), Image.Resampling.LANCZOS)
    return resized.crop((0, 10, 560, 550))


@pytest.fixture(scope="session")
def model():
    return retina_nets.create_model("dt_net", pretrained=True)


@pytest.fixture(scope="session")
def reference_prediction(model, photo):
    return retina_nets.predict(model, photo)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), count=5)


@pytest.fixture(scope="session")
def artery_vein_dataset(tmp_path_factory):
    return write_artery_vein_dataset(tmp_path_factory.mktemp("artery_vein"), count=5)


@pytest.fixture
def hub(tmp_path):
    """A loopback Hub. `hub.run_python` starts a process whose client connects to it."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.run_python = partial(
            run_python,
            cwd=tmp_path,
            HF_ENDPOINT=server.url,
            HF_HOME=str(tmp_path / "home"),
            HF_HUB_CACHE=str(tmp_path / "cache"),
            HF_HUB_DISABLE_XET="1",
            HF_HUB_ETAG_TIMEOUT="60",  # An inherited one can overflow the socket selector.
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_TOKEN=TOKEN,
            NO_PROXY="127.0.0.1",
        )
        yield server
        server.shutdown()
