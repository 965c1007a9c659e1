"""The examples give the verdicts that the manual lists, and each fault goes once its cause is mended."""

import ast
import shutil

import pytest
from msgspec import to_builtins

from seamproof.harness.running.messages import Task
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Request, Schedule
from seamproof.reports.model import Options
from support import ROOT, answers

EXAMPLES = ROOT / "examples"
PLAIN, TOGETHER = Schedule((Request((3, 1, 3)),)), Schedule((Request((2, 2, 14)), Request((1, 3), voice=1)), 2)

# Each mend is appended to its example, and replaces only the code that is at fault.
ORPHEUS = """
async def _mended(tokens):
    codes, sent = [], 0

    def audio(frame):
        first = max(0, frame - 1)
        window = torch.tensor(codes[7 * first : 7 * (frame + 3)]).view(-1, 7).T
        return whole(orpheus.model, window, None).flatten()[2048 * (frame - first) :][:2048]

    async for token in tokens:
        codes.append(orpheus.turn_token_into_id(token, len(codes)))
        if len(codes) == 7 * (sent + 3):
            yield audio(sent)
            sent += 1
    for frame in range(sent, len(codes) // 7):
        yield audio(frame)


import torch
orpheus.tokens_decoder = _mended
"""
VOX_CPM = """
def _only_while_decoding(self, latents):
    self._install()
    try:
        return self._vae.decode(latents)
    finally:
        self._restore()


voxcpm.StreamingVAEDecoder.__enter__ = lambda self: self
voxcpm.StreamingVAEDecoder.decode_chunk = _only_while_decoding
"""
SOPRANO = """
_forward = soprano.SopranoDecoder.forward
soprano.SopranoDecoder.forward = lambda self, x: _forward(self, x) if x.shape[2] > 1 else x[:, 0, :0]
"""
MIMI = """
import torch
from transformers.models.mimi.modeling_mimi import MimiDecoderModel


def _with_its_past(layers, name, positions, new, cache):
    past = getattr(cache, name, new[..., :0])[..., -positions:]
    setattr(cache, name, both := torch.cat([past, new], -1))
    made = layers(both)
    return made[..., past.shape[-1] * made.shape[-1] // both.shape[-1] :]


def _mended(self, latents, cache=None, _right=MimiDecoderModel.forward, **options):
    if cache is None:
        decoded = _right(self, latents, **options)
        if options.get("use_cache"):
            decoded.decoder_cache.latents = latents
            decoded.decoder_cache.hidden = self.decoder_transformer(self.upsample(latents).mT)[0].mT
        return decoded
    hidden = _with_its_past(self.upsample, "latents", 1, latents, cache)
    hidden = self.decoder_transformer(hidden.mT, cache=cache, use_cache=True)[0].mT
    return MimiDecoderOutput(_with_its_past(self.decoder_seanet, "hidden", 12, hidden, cache), cache)


from transformers.models.mimi.modeling_mimi import MimiDecoderOutput
MimiDecoderModel.forward = _mended
"""


def kinds_of(file, schedules, scratch):
    task = Task(check=None, method="values", dtype="float32", goal="weigh", cases=to_builtins(schedules))
    (done,) = answers(resolve(str(file)), Options(device="cpu"), [task], scratch)
    assert len(done.accounts) == len(schedules), done.result.reason
    return sorted({kinds for account in done.accounts for kinds in account})


@pytest.mark.parametrize(
    ("name", "schedule", "found", "mend"),
    [
        ("pocket", TOGETHER, [], ""),
        ("piper_onnx", TOGETHER, [], ""),
        ("orpheus", PLAIN, ["lost"], ORPHEUS),
        ("vox_cpm", TOGETHER, ["foreign"], VOX_CPM),
        ("soprano_tts", Schedule((Request((1,)),)), ["raised"], SOPRANO),
        ("mimi_cache", PLAIN, ["wrong-value"], MIMI),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_an_example(tmp_path, name, schedule, found, mend):
    file = shutil.copytree(EXAMPLES, tmp_path / "examples") / f"{name}.py"
    assert kinds_of(file, [schedule], tmp_path) == found
    if mend:
        file.write_text(file.read_text() + mend)
        assert kinds_of(file, [schedule], tmp_path) == []


def test_no_generator_takes_over_ten_lines():
    streams = [
        (file.stem, sum(bool(line.strip()) for line in ast.get_source_segment(file.read_text(), node).splitlines()))
        for file in EXAMPLES.glob("*.py")
        for node in ast.parse(file.read_text()).body
        if getattr(node, "name", None) == "stream"
    ]
    assert (len(streams), [name for name, lines in streams if lines > 10]) == (6, [])
