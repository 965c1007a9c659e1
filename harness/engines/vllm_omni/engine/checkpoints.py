"""The parts that tiny checkpoints share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

# A talker's sizes, by transformers' names. It is wide enough to hold the prompter's signature.
TALKER = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
_LENGTHS = (".weight_g", ".parametrizations.weight.original0")
_DIRECTIONS = (".weight_v", ".parametrizations.weight.original1")


def as_published(fresh: Any, seeded: Any) -> dict[str, torch.Tensor]:
    """The state of `fresh`, whose weights may each be a length and a direction, with the plain weights of `seeded`."""
    state, plain = fresh.state_dict(), seeded.state_dict()
    for name in state:
        suffix = next(filter(name.endswith, (*_LENGTHS, *_DIRECTIONS)), None)
        if (weight := plain.get(name.replace(suffix, ".weight") if suffix else name)) is not None:
            state[name] = torch.norm_except_dim(weight.float()) if suffix in _LENGTHS else weight
    return dict(state)


def write_model(
    folder: Path, config: Mapping[str, Any], tensors: Mapping[str, torch.Tensor] | None = None, prefix: str = ""
) -> None:
    """`config.json`, and `tensors` behind `prefix`. A loader wants a file of weights even if it takes none."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    copies = {prefix + name: each.detach().clone().contiguous() for name, each in (tensors or {}).items()}
    save_file(copies, folder / "model.safetensors", {"format": "pt"})


def write_tokenizer(folder: Path, special: Mapping[str, int] | None = None) -> None:
    """A token for each byte, and the `special` ones at their ids."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    by_id = dict(enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))) | {n: t for t, n in (special or {}).items()}
    tokenizer = Tokenizer(models.BPE({by_id.get(n, f"<{n}>"): n for n in range(max(by_id) + 1)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special or {}))
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
