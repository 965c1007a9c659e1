"""Graph semantics, emulated and real. Each test that both can run is run on both, so they must agree."""

import sys
from types import SimpleNamespace

import pytest
import torch

from seamproof.harness.devices import repeatable
from seamproof.harness.errors import SeamproofError
from seamproof.harness.rigs import graphs
from seamproof.harness.rigs.blame import raised
from support import CROP, GRAPH, kinds


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


def capture(device, function):
    function()
    with graphs.capturing_on(device):
        graph = graphs.Graph()
    with torch.no_grad(), graphs._capture(graph):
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
