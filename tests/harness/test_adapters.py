import pytest

from support import kinds

ADAPTER = """
import torch
from seamproof.harness.adapter import Chunk, Codec, crop_check, decoder_check, producer_check, streaming_check

CODEC = Codec(codebooks=2, codebook_size=64, hop_samples=40, trim_samples=3)
UNTRIMMED = Codec(codebooks=2, codebook_size=64, hop_samples=40)


class Decoder(torch.nn.Module):
    def __init__(self, trim=3):
        super().__init__()
        self.trim, self.embed = trim, torch.nn.Embedding(64, 8)
        self.up, self.out = torch.nn.ConvTranspose1d(8, 4, 40, 40), torch.nn.Conv1d(4, 1, 7, padding=3)

    def forward(self, codes):
        audio = self.out(self.up(self.embed(codes).sum(1).transpose(1, 2)).tanh())
        return audio[..., : audio.shape[-1] - self.trim]


def untrimmed_crop(decode, codes, contexts, frames):
    return [row[0, context * 40 : length * 40] for row, context, length in zip(decode(codes), contexts, frames)]


def one_at_a_time(decode, codes, contexts, frames):
    return [decode(row[None, :, :n])[0, 0, c * 40 :] for row, c, n in zip(codes, contexts, frames)]


def producer(flush=True):
    def start(chunking):
        state = {}

        def push(request, frame, finished):
            sent, waiting = state.setdefault(request, ([], []))
            waiting += [] if frame is None else [frame]
            if finished or len(waiting) == chunking.chunk_frames:
                new = waiting if flush or not finished else []
                yield Chunk(left=sent[max(0, len(sent) - chunking.left_frames) :], new=new, finished=finished)
                state[request] = sent + waiting, []

        return push

    return start


def streamer(refill):
    def start(decode, chunking):
        chunks = producer()(chunking)

        def push(*step):
            for chunk in chunks(*step):
                if chunk.new:
                    audio = decode(torch.stack(chunk.left + chunk.new, dim=-1)[None])
                    yield audio[..., max(0, len(chunk.left) * 40 - refill) :]

        return push

    return start


CHECKS = [
    crop_check("wrong/crop", untrimmed_crop, CODEC, decoder=Decoder, seeded=True),
    crop_check("lookahead/crop", one_at_a_time, UNTRIMMED, decoder=lambda: Decoder(0), seeded=True),
    decoder_check("causal/decoder", Decoder, CODEC, seeded=True),
    decoder_check("lookahead/decoder", lambda: Decoder(0), UNTRIMMED, seeded=True),
    producer_check("right/producer", producer(), CODEC),
    producer_check("wrong/producer", producer(flush=False), CODEC),
    streaming_check("right/stream", streamer(3), CODEC),
    streaming_check("wrong/stream", streamer(0), CODEC),
]
"""


def test_each_kind_of_adapter_passes_right_code_and_fails_wrong_code(run, tmp_path):
    (tmp_path / "mine.py").write_text(ADAPTER)
    done = run("check", "mine.py", "--examples", 15, "--jobs", 1, "--json", "--out", "run")
    for check in ("lookahead/crop", "causal/decoder", "right/producer", "right/stream"):
        assert {result["verdict"] for result in done.results(check=check)} == {"pass"}
    assert all(("shifted", "padding") in kinds(result) for result in done.results(check="wrong/crop"))
    assert kinds(done.result(check="wrong/producer")) == kinds(done.result(check="wrong/stream")) == {("lost",)}

    # A decoder that looks ahead hears its padding, and only the singleton oracle can say so.
    heard = done.result(check="lookahead/decoder")
    assert (kinds(heard), heard["setup"]["causal"]) == ({("padding",)}, False)
    assert "rounding explains" in heard["findings"][0]["summary"]

    case = f"run/{done.result(check='wrong/stream')['findings'][0]['folder']}/case.json"
    assert "name the target" in run("replay", case).err
    assert run("replay", case, "mine.py").status == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("CHECKS = []", "must set CHECKS"),
        ("import missing_module", "does not load: ModuleNotFoundError"),
        (ADAPTER.replace("wrong/crop", "Wrong Crop"), "MODEL/SUBJECT"),
    ],
    ids=["empty", "import", "name"],
)
def test_a_bad_adapter_file(run, tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    done = run("check", "mine.py", "--jobs", 1)
    assert (done.status, message in done.err) == (2, True)
