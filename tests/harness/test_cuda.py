"""Graph semantics, emulated and real. Each test that both can run is run on both, so they must agree."""

import gc
import sys
import weakref
from contextlib import contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from shape_free_operations import CHANNELS, OPERATIONS, moved_bits, noise
from torch.nn.attention import SDPBackend, sdpa_kernel

from seamproof.harness.arithmetic.mode import shape_free
from seamproof.harness.arithmetic.unseen import nothing_unseen
from seamproof.harness.core.blame import raised
from seamproof.harness.core.float64 import float64
from seamproof.harness.devices import repeatable
from seamproof.harness.errors import SeamproofError
from seamproof.harness.graphs import capture as graphs
from seamproof.oracles.bits import assert_bitwise_equal
from support import CROP, GRAPH, kinds


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


def capture(device, function, **options):
    function()
    with graphs.capturing_on(device):
        graph = graphs.Graph()
    with torch.no_grad(), graphs._capture(graph, **options):
        output = function()
    return graph, output


def test_a_replay_reads_the_static_input_and_overwrites_the_static_output(device):
    static = torch.zeros(4, device=device)
    graph, output = capture(device, lambda: (static * 2).add_(1)[1:])
    static.copy_(torch.arange(4))
    graph.replay()
    assert output.tolist() == [3, 5, 7]
    static.zero_()
    assert output.tolist() == [3, 5, 7]
    graph.replay()
    assert output.tolist() == [1, 1, 1]


def test_a_replay_runs_no_python(device):
    static, gain = torch.ones(1, device=device), [2]
    graph, output = capture(device, lambda: static * gain[0])
    gain[0] = 5
    graph.replay()
    assert output.tolist() == [2]


class SimulatedGraph:
    """The two rules of CUDA graphs that the emulation lacks. It runs nothing."""

    capturing = None

    def __del__(self):
        if SimulatedGraph.capturing:
            SimulatedGraph.capturing.valid = False

    def replay(self):
        assert self.valid


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.cuda)])
def on_gpu(request, monkeypatch):
    """A function to capture."""
    if request.param == "real":
        return torch.ones(4, device="cuda").sin
    pools, handles = {}, count(1)

    @contextmanager
    def simulated_capture(graph, pool=None):
        assert pool is None or pools.get(pool, True), "the pool's graphs have all died"
        pools.setdefault(pool, weakref.WeakSet()).add(graph)
        graph.valid, graph.pool, SimulatedGraph.capturing = True, lambda: pool, graph
        yield
        SimulatedGraph.capturing = None

    monkeypatch.setattr(graphs, "_RealGraph", SimulatedGraph)
    monkeypatch.setattr(graphs, "_real_capture", simulated_capture)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: (request.node.name, next(handles)))
    return lambda: None


def test_an_old_graph_is_not_collected_during_a_capture(on_gpu):
    garbage = [[capture(torch.device("cuda"), on_gpu)]]
    garbage[0].append(garbage[0])
    old, calls = weakref.ref(garbage[0][0][0]), count()

    def littering():
        if next(calls):
            garbage.clear()
            # Enough new objects for a collection of the two younger generations.
            garbage.extend([] for _ in range(30 * gc.get_threshold()[0]))
            assert old()
        return on_gpu()

    graph, _ = capture(torch.device("cuda"), littering)
    graph.replay()
    assert gc.isenabled()


def test_a_pool_is_shared_while_its_graphs_live_and_can_be_asked_for_afterwards(on_gpu):
    pool = torch.cuda.graph_pool_handle()
    # An output that outlives its graph keeps the dead pool from being forgotten.
    first, _output = capture(torch.device("cuda"), on_gpu, pool=pool)
    del first
    second, third = (capture(torch.device("cuda"), on_gpu, pool=pool)[0] for _ in range(2))
    third.replay()
    assert second.pool() == third.pool()


def test_a_scripted_function_keeps_its_bits_from_call_to_call(device, request):
    if device.type == "cpu":
        # A GPU fuses by default. These make a CPU do the same.
        for setter, getter, value in (
            (torch._C._jit_override_can_fuse_on_cpu, torch._C._jit_can_fuse_on_cpu, True),
            (torch._C._jit_set_te_must_use_llvm_cpu, torch._C._jit_get_te_must_use_llvm_cpu, False),
        ):
            request.addfinalizer(partial(setter, getter()))
            setter(value)
    snake = torch.jit.CompilationUnit("def snake(x):\n    return x + torch.sin(3 * x).pow(2) / 3\n").snake
    samples = torch.linspace(-4, 4, 4000, device=device)
    with repeatable(device):
        first, *later = (snake(samples) for _ in range(4))
    assert all(torch.equal(first, each) for each in later)


def test_float64_takes_a_view_that_only_a_fused_kernels_layout_allows(device):
    def attend(heads):
        by_head = heads.transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(*[by_head] * 3).transpose(1, 2).view(2, 5, 32)

    heads = noise(2, 5, 32).view(2, 5, 4, 8).to(device)
    with torch.inference_mode():
        fused = attend(heads)
        # A GPU has only this kernel in float64.
        with sdpa_kernel(SDPBackend.MATH), float64(torch.float32):
            precise = attend(heads)
    torch.testing.assert_close(precise, fused.double(), atol=1e-4, rtol=1e-4)


def test_the_emulation_refuses_to_read_a_value_during_capture():
    with pytest.raises(RuntimeError, match="cannot be read"):
        capture(torch.device("cpu"), lambda: torch.ones(1).item())


def test_the_emulation_asks_an_installed_vllm_for_no_memory_pool(monkeypatch):
    platform = SimpleNamespace(get_global_graph_pool=lambda: "a pool on the GPU")
    monkeypatch.setitem(sys.modules, "vllm.platforms", SimpleNamespace(current_platform=platform))
    with graphs.capturing_on(torch.device("cpu")):
        assert platform.get_global_graph_pool() is None
    assert platform.get_global_graph_pool() == "a pool on the GPU"


def test_precision_flags_are_set_and_then_restored():
    # The flags can be set without a GPU.
    def flags():
        return torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled(), torch.get_num_threads()

    before = flags()
    with repeatable(torch.device("cuda")) as recorded:
        assert flags() == (False, True, 1)
        assert (recorded["tf32"], recorded["deterministic"]) == (False, True)
    assert flags() == before


def test_running_out_of_memory_is_an_error_and_not_a_finding():
    with pytest.raises(SeamproofError, match="ran out of memory"):
        raised(torch.OutOfMemoryError(), ())


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("target", "check", "verdict"),
    [
        ("vllm-omni==0.22.0", GRAPH, "fail"),
        ("vllm-omni==0.28.0", CROP, "fail"),
        ("vllm-omni==0.30.0", GRAPH, "pass"),
        ("vllm-omni==0.30.0", CROP, "pass"),
        ("reference:static-output", GRAPH, "fail"),
    ],
)
def test_real_graphs_give_the_verdicts_of_emulated_ones(run, target, check, verdict):
    options = ("-c", check, "-m", "bitwise", "--jobs", 1, "--timeout", 200, "--json")
    real, emulated = (run("check", target, *options, "--device", name).result(path="graph") for name in ("cuda", "cpu"))
    assert (real["setup"]["graphs"], emulated["setup"]["graphs"]) == ("real", "emulated")
    assert real["counters"]["graph_replays"] == emulated["counters"]["graph_replays"] > 0
    assert (real["verdict"], real["named"], kinds(real)) == (verdict, emulated["named"], kinds(emulated))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_operation_is_shape_free_on_a_gpu(dtype):
    signal, moved = noise(3, CHANNELS, 700).to("cuda", dtype), {}
    for name, operation in OPERATIONS.items():
        try:
            moved[name] = sum(moved_bits(operation, signal, row, frames) for row, frames in ((0, 1), (1, 29), (2, 300)))
        except SeamproofError as error:
            moved[name] = str(error)
    assert {name: outcome for name, outcome in moved.items() if outcome} == {}


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["conv", "transposed", "mm", "sum", "cumsum", "sin", "tanh", "exp"])
def test_what_is_rounded_once_has_the_same_bits_on_a_gpu_and_a_cpu(name):
    signal = noise(3, CHANNELS, 4000)
    with shape_free():
        on_gpu, on_cpu = OPERATIONS[name](signal.cuda()), OPERATIONS[name](signal)
    assert_bitwise_equal(on_gpu, on_cpu)


def test_a_graph_replays_in_shape_free_arithmetic(device):
    signal, decode = noise(2, CHANNELS, 16).to(device), OPERATIONS["attention, causal"]
    with nothing_unseen(device):
        static = torch.zeros_like(signal)
        graph, output = capture(device, lambda: decode(static))
        assert graphs.graph_kind(device) == "emulated"
    with shape_free():
        static.copy_(signal)
        graph.replay()
        assert_bitwise_equal(output[1:, ..., :5], decode(signal[1:, :, :5]))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("target", "verdict"), [("vllm-omni==0.28.0", "fail"), ("vllm-omni==0.30.0", "pass")])
def test_the_singleton_decides_the_crop_on_a_gpu(run, target, verdict, dtype):
    options = ("-m", "bitwise", "--arithmetic", "shape-free", "--dtype", dtype, "--device", "cuda", "--timeout", 200)
    results = run("check", target, "-c", CROP, *options, "--jobs", 1, "--json").results()
    seen = [(r["verdict"], *map(r["setup"].get, ("device", "graphs", "snake_kernel"))) for r in results]
    assert seen == [(verdict, "cuda", "none", "torch"), (verdict, "cuda", "emulated", "torch")]
