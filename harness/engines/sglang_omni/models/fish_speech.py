"""Fish Speech S2 Pro: its talker sends each frame as it makes it."""

import torch

from ....core.blame import Double
from ..fish import fish_model, mount_codec
from ..seams import Mounted, Site
from ..talking import Talker, TalkerRequest


class _Tokenizer(list[str]):
    """The code that streams is made beside code that tokenises, which is never called."""

    additional_stop_token_ids = ()


def _mount(site: Site) -> Mounted:
    adapters = site.member("request_builders", "make_tts_scheduler_adapters")
    *_, stream = adapters(tokenizer=_Tokenizer(), im_end_token_id=1)
    state = site.member("payload_types", "S2ProState")

    def talker(asked: TalkerRequest) -> Talker:
        def push(row: torch.Tensor) -> None:
            data = Double(stage_payload=asked.payload, latest_stream_code_chunk=row[:, None])
            asked.send(stream(asked.id, data, None))

        return Talker(push=push, result=lambda rows: state(output_codes=rows.T).to_dict())

    return mount_codec(site, talker, finder="_resolve_checkpoint")


MODEL = fish_model(architecture="FishQwen3OmniForCausalLM", folder="fishaudio_s2_pro", mount=_mount)
