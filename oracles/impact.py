"""What a listener gets from one wrong answer."""

from typing import Literal, NamedTuple

Effect = Literal["fails", "audio", "context", "unmeasured", "none"]


class Impact(NamedTuple):
    """Every figure was measured. Only a real decoder gives `snr_db`, which is that of the worst 20 ms.

    With the effect "audio", the amounts say how much never arrives, arrives twice, and is not what was owed. With
    "context", the frames are right, and `wrong` of them go to the decoder beside the wrong neighbours. With
    "unmeasured" the audio may be harmed, and the judge cannot see how much of it.
    """

    effect: Effect
    lost: float = 0
    repeated: float = 0
    wrong: float = 0
    unit: Literal["ms", "frames"] = "ms"
    snr_db: float | None = None

    def timed(self, hop: int, sample_rate: int) -> "Impact":
        """In milliseconds, for a judge that counted frames of `hop` samples."""
        if self.unit == "ms":
            return self
        timed = in_samples(sample_rate, lost=self.lost * hop, repeated=self.repeated * hop, wrong=self.wrong * hop)
        return timed._replace(effect=self.effect, snr_db=self.snr_db)


FAILS, UNMEASURED, SILENT = Impact("fails"), Impact("unmeasured"), Impact("none")


def in_samples(sample_rate: int, *, lost: float = 0, repeated: float = 0, wrong: float = 0) -> Impact:
    return Impact("audio", 1000 * lost / sample_rate, 1000 * repeated / sample_rate, 1000 * wrong / sample_rate)


def in_frames(*, lost: int = 0, repeated: int = 0, wrong: int = 0) -> Impact:
    return Impact("audio", lost, repeated, wrong, "frames")


def out_of_context(frames: int) -> Impact:
    """For a chunk of `frames` new frames whose context is not the true one."""
    return Impact("context", wrong=frames, unit="frames") if frames else SILENT
