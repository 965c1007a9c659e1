"""Piper's vocoder, pretrained, in an ONNX session. Each chunk is decoded between the frames that it reads."""

import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download

from seamproof.harness.adapter import Latents, seam_check

HOP, REACH, INPUT = 256, 11, "/Mul_7_output_0"


def vocoder():
    """The part of the voice that turns latents into samples."""
    voice = onnx.load(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    voice.graph.value_info.append(onnx.helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, [1, 192, None]))
    graph, options = onnx.utils.Extractor(voice).extract_model([INPUT], ["output"]), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def whole(session, latents, reference=None):
    return session.run(None, {INPUT: latents[None].numpy()})[0].ravel()


def stream(session, chunks):
    held, sent = torch.zeros(192, 0), 0
    for chunk in chunks:
        held = torch.cat([held, chunk], 1)
        if (ready := held.shape[1] - REACH) > sent:
            yield whole(session, held)[sent * HOP : ready * HOP]
            held, sent = held[:, -2 * REACH :], min(ready, REACH)
    if held.numel():
        yield whole(session, held)[sent * HOP :]


LATENTS = Latents(features=192, hop_samples=HOP, sample_rate=22_050)
CHECKS = [seam_check("piper/seams", stream, LATENTS, decoder=vocoder, whole=whole, max_requests=2, max_frames=48)]
