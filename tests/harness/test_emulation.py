"""An emulated capture against the rules of a real one, and torch's precision flags around a sweep."""

import pytest
import torch
import torch.nn.functional as F

from seamproof.harness.devices import repeatable
from seamproof.harness.graphs.emulation import Recording

REFUSED = [
    "x.tolist()",
    "x.cpu()",
    "x.to('cpu')",
    "x.to(device='cpu', dtype=torch.half)",
    "x.numpy()",
    "x[0].item()",
    "bool(x[0])",
    "x.nonzero()",
    "x.nonzero(as_tuple=True)",
    "torch.where(x > 0)",
    "x[x > 0]",
    "x.masked_select(x > 0)",
    "x.clone().__setitem__(x > -9, x)",
    "x[[0, 1]]",
    "torch.equal(x, x)",
    "torch.allclose(x, x)",
    "x.unique()",
    "x.repeat_interleave(x.long())",
    "F.one_hot(x.long())",
    "torch.tensor([1.0], device=x.device)",
    "torch.arange(4).to(x.device)",
    "torch.empty(4).copy_(x)",
    "torch.arange(4, device=x.device).tolist()",
]
ALLOWED = [
    "x.to(x.device).to(torch.half)",
    "x[torch.arange(2, device=x.device)]",
    "torch.where(x > 1, x, 0)",
    "x.clone().masked_fill_(x > 1, 0)",
    "(y := x.clone(), y.__setitem__(x > 1, 0), y.__setitem__(0, 5))[0]",
    "x.repeat_interleave(2)",
    "x * torch.tensor([2, 3]).prod().tolist()",
    "x * len(torch.arange(3).tolist())",
    "torch.as_tensor(x, device=x.device) + 1",
]


@pytest.fixture(params=[torch.no_grad, torch.inference_mode])
def x(request):
    with request.param():
        yield torch.arange(4.0)


@pytest.mark.parametrize("code", REFUSED)
def test_a_capture_refuses_what_waits_for_the_device(x, code):
    graph, names = Recording(), {"torch": torch, "F": F, "x": x}
    with pytest.raises(RuntimeError, match="not permitted"), graph.capturing():
        eval(code, names)
    with pytest.raises(RuntimeError, match="without a capture"):
        graph.replay()
    eval(code, names)


@pytest.mark.parametrize("code", ALLOWED)
def test_a_capture_takes_what_stays_on_one_side(x, code):
    graph, names = Recording(), {"torch": torch, "x": x}
    with graph.capturing():
        output = eval(code, names)
    x += 1
    graph.replay()
    assert torch.equal(output, eval(code, names))


@pytest.mark.parametrize("update", ["x.add_(1)", "x[:].view(2, 2).add_(1)", "torch.add(x, 1, out=x)", "x.copy_(x + 1)"])
def test_a_capture_records_an_update_and_does_not_perform_it(x, update):
    graph = Recording()
    with graph.capturing():
        eval(update, {"torch": torch, "x": x})
        doubled, view = 2 * x, x[1:]
    assert (x.tolist(), view.tolist(), doubled.isnan().all()) == ([0, 1, 2, 3], [1, 2, 3], True)
    graph.replay()
    graph.replay()
    assert (x.tolist(), doubled.tolist()) == ([2, 3, 4, 5], [4, 6, 8, 10])


@pytest.mark.parametrize(
    "stage",
    [
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cudnn.conv.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_tf32_is_recorded_as_a_stage_set_it_and_the_next_sweep_starts_without(stage):
    def flags():
        backends = torch.backends
        return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()

    before, gpu = flags(), torch.device("cuda")
    with repeatable(gpu) as recorded:
        assert (recorded["tf32"], flags()) == (False, (False, False, "highest"))
        exec(stage)
        with repeatable(gpu) as within:
            assert (within["tf32"], flags()) == (False, (False, False, "highest"))
        assert recorded["tf32"]
    assert (recorded["tf32"], flags()) == (True, before)
