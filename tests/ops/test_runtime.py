"""The CPU kernels' runtime: threads, forks, the buffer pool and the kernel cache."""

import multiprocessing
import random
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support.deform_cases import run_seeded_convolution
from support.networks import create_perturbed_model, perturb_parameters
from support.processes import run_python

import retina_nets
from retina_nets.ops import use_backend
from retina_nets.ops.cpu.runtime import buffer_pool, threads

GATE_PROGRAM = "import torch, retina_nets; print(retina_nets.GCT(8)(torch.ones(1, 8, 1, 9)).sum())"


@pytest.mark.parametrize("name", ["ma_dunet", "dt_net"])
def test_thread_count_changes_only_rounding(name, set_thread_count):
    network, x = create_perturbed_model(name), torch.randn(2, 3, 150, 170)
    results = []
    for count in (1, 3):
        set_thread_count(count)
        output = network(x)
        results.append(
            [output, *torch.autograd.grad(output.square().mean(), list(network.parameters()))]
        )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("use_openmp", {False, threads.HAS_GOMP_INTERFACE})
def test_parallel_for_covers_the_range_and_propagates_errors(
    use_openmp, set_thread_count, monkeypatch
):
    monkeypatch.setattr(threads, "HAS_GOMP_INTERFACE", use_openmp)
    set_thread_count(3)
    assert threads.parallel_for(lambda *bounds: bounds, 10, 10**9) == [(0, 3), (3, 6), (6, 10)]
    with pytest.raises(ZeroDivisionError):
        threads.parallel_for(lambda start, _: 1 / (start - 6), 10, 10**9)


def test_concurrent_callers(set_thread_count):
    set_thread_count(2)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(run_seeded_convolution, range(16))) == list(
            map(run_seeded_convolution, range(16))
        )


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_child_process_after_a_parallel_kernel(method, set_thread_count):
    set_thread_count(2)
    expected = run_seeded_convolution(0)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(run_seeded_convolution, [0]).get(timeout=200) == expected


def test_pool_reuses_only_free_blocks_and_is_bounded():
    first = buffer_pool.allocate_empty(2**20)
    address, view = first.ctypes.data, torch.from_numpy(first[5:])
    del first
    second = buffer_pool.allocate_empty(2**20)
    assert second.ctypes.data != address
    del view
    assert buffer_pool.allocate_empty(2**20).ctypes.data == address
    large_arrays = [buffer_pool.allocate_empty(2**25 + index) for index in range(8)]
    assert buffer_pool.get_pool_bytes() <= buffer_pool.MAX_POOL_BYTES
    del large_arrays
    for _ in range(2 * buffer_pool.MAX_BLOCK_AGE):
        buffer_pool.allocate_empty(2**16)
    assert buffer_pool.get_pool_bytes() < 2**20


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="requires interval timers")
def test_keyboard_interrupt_is_never_discarded(model, set_thread_count, monkeypatch):
    set_thread_count(2)
    x, rng, discarded, deliveries = torch.randn(1, 3, 128, 128), random.Random(0), [], []
    monkeypatch.setattr(sys, "unraisablehook", discarded.append)

    def raise_interrupt(*_):
        deliveries.append(1)
        raise KeyboardInterrupt

    def run_until_interrupted(index):
        signal.setitimer(signal.ITIMER_VIRTUAL, rng.uniform(0.001, 0.02))
        while len(deliveries) <= index:
            model(x)

    expected = model(x)
    previous_handler = signal.signal(signal.SIGVTALRM, raise_interrupt)
    try:
        for index in range(100):
            with torch.no_grad(), pytest.raises(KeyboardInterrupt):
                run_until_interrupted(index)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert not discarded
    assert torch.equal(model(x), expected)


@pytest.mark.skipif(not threads.HAS_GOMP_INTERFACE, reason="requires the GOMP interface")
def test_interrupt_in_an_audit_hook_leaves_no_parallel_region_open():
    program = """
import sys
from retina_nets.ops import openmp

def interrupt_foreign_call(event, _):
    global remaining_calls
    if event == "ctypes.call_function" and (remaining_calls := remaining_calls - 1) == -1:
        raise KeyboardInterrupt

sys.addaudithook(interrupt_foreign_call)
for remaining_calls in range(4):
    try:
        openmp.run_on_openmp_threads(lambda *_: None, 2)
    except KeyboardInterrupt:
        print(openmp._library.omp_get_level())
"""
    assert run_python("-c", program).split() == ["0"] * 4


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_dilation_and_window_beyond_the_image_cost_no_memory(backend):
    x = torch.randn(1, 4, 9, 9)
    pairs = [
        (retina_nets.AMSConv(4, dilation=10**8), retina_nets.AMSConv(4, dilation=9)),
        (retina_nets.GCT(4, window=10**8), retina_nets.GCT(4)),
    ]
    with use_backend(backend):
        for layer, equivalent in pairs:
            equivalent.load_state_dict(perturb_parameters(layer, 1).state_dict())
            torch.testing.assert_close(layer(x), equivalent(x))
        assert retina_nets.MHSA(4, window=10**4)(x).shape == x.shape


@pytest.mark.slow
@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_f"), reason="AVX2 is the default")
def test_kernels_with_avx2(tmp_path):
    directory = Path(__file__).parent
    output = run_python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not opcheck"),
        *(directory / "test_kernels.py", directory / "test_deform_conv.py"),
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx,+avx2,+fma",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert " passed" in output


@pytest.mark.slow
def test_corrupt_or_full_cache_causes_recompilation(tmp_path):
    def run_gate(prefix=""):
        return run_python("-c", prefix + GATE_PROGRAM, NUMBA_CACHE_DIR=str(tmp_path))

    assert "72." in run_gate("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0));")
    assert not list(tmp_path.rglob("*.nbc"))
    run_gate()
    for pattern in ("*.nbc", "*.nbi"):
        paths = list(tmp_path.rglob(pattern))
        assert paths
        for path in paths:
            content = path.read_bytes()
            path.write_bytes(content[:60] + bytes(64) + content[124:])
        assert "72." in run_gate()


@pytest.mark.slow
def test_no_writable_cache_directory(tmp_path):
    """A file at the path of each cache directory prevents even the root user from writing."""
    package, home = tmp_path / "retina_nets", tmp_path / "home"
    ignore = shutil.ignore_patterns("__pycache__", "weights")
    shutil.copytree(Path(retina_nets.__file__).parent, package, ignore=ignore)
    for path in (package / "ops/cpu/__pycache__", package / "ops/cpu/runtime/__pycache__", home):
        path.touch()
    program = GATE_PROGRAM + "; print(retina_nets.__file__)"
    output = run_python(
        "-c", program, cwd=tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home), NUMBA_CACHE_DIR=""
    )
    assert "72." in output
    assert str(package) in output
