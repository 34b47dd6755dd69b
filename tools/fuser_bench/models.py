# The whole models, built from their configurations with seeded weights and no dropout.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fuser_bench.workloads import LazyModule

transformers, vision = LazyModule("transformers"), LazyModule("torchvision.models")
_TINY_DECODER = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
}


@dataclasses.dataclass
class Job:
    """A model with a batch."""

    model: Any
    #: Takes the model or its compiled form, and runs it on the batch.
    loss: Callable[[Any], Tensor]
    #: Whether a step ends with PyTorch's fused AdamW.
    is_optimized: bool = False


def _on_tokens(model: Any, shape: tuple[int, int], small: bool) -> Job:
    tokens = torch.randint(model.config.vocab_size, (2, 8) if small else shape)
    return Job(model.train(), lambda run: run(input_ids=tokens, labels=tokens).loss)


def _causal(config: Any, shape: tuple[int, int], small: bool) -> Job:
    config.use_cache = False
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Without this, GPT-2 logs a warning, which breaks the graph before the loss.
    model.loss_type = "ForCausalLM"
    return _on_tokens(model, shape, small)


def _decoder_sizes(layers: int, small: bool) -> dict[str, int]:
    sizes = {
        "vocab_size": 32000,
        "hidden_size": 1024,
        "intermediate_size": 2816,
        "num_hidden_layers": layers,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 64,
    }
    return _TINY_DECODER if small else sizes


def _gpt2(small: bool) -> Job:
    tiny = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 100}
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(**dropouts, **(tiny if small else {}))
    return dataclasses.replace(_causal(config, (8, 1024), small), is_optimized=True)


def _llama(small: bool) -> Job:
    config = transformers.LlamaConfig(**_decoder_sizes(8, small))
    return dataclasses.replace(_causal(config, (8, 1024), small), is_optimized=True)


def _qwen3(small: bool) -> Job:
    config = transformers.Qwen3Config(**_decoder_sizes(4, small))
    return _causal(config, (4, 2048), small)


def _gemma2(small: bool) -> Job:
    config = transformers.Gemma2Config(**_decoder_sizes(4, small))
    return _causal(config, (8, 1024), small)


def _t5(small: bool) -> Job:
    tiny = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 2, "vocab_size": 100}
    config = transformers.T5Config(
        dropout_rate=0.0,
        decoder_start_token_id=0,
        use_cache=False,
        **({**tiny, "num_layers": 1} if small else {"num_layers": 3}),
    )
    return _on_tokens(transformers.T5ForConditionalGeneration(config), (16, 512), small)


def _bert(small: bool) -> Job:
    config = transformers.BertConfig(
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        **(_TINY_DECODER if small else {"num_hidden_layers": 4}),
    )
    return _on_tokens(transformers.BertForMaskedLM(config), (32, 256), small)


def _on_images(model: Any, batch: int, small: bool) -> Job:
    shape = (2, 3, 64, 64) if small else (batch, 3, 224, 224)
    images = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, shape[:1])
    model = model.to(memory_format=torch.channels_last).train()
    return Job(model, lambda run: F.cross_entropy(run(images), labels))


def _resnet50(small: bool) -> Job:
    depths = [1, 1, 1, 1] if small else [3, 4, 6, 3]
    return _on_images(vision.ResNet(vision.resnet.Bottleneck, depths), 64, small)


def _convnext_tiny(small: bool) -> Job:
    if small:
        stage = vision.convnext.CNBlockConfig
        model = vision.ConvNeXt([stage(8, 16, 1), stage(16, None, 1)])
    else:
        model = vision.convnext_tiny(stochastic_depth_prob=0.0)
    return _on_images(model, 32, small)


def _vit(small: bool) -> Job:
    sizes = (64, 16, 1, 2, 32, 48) if small else (224, 16, 4, 12, 768, 3072)
    return _on_images(vision.VisionTransformer(*sizes), 64, small)


def _swin(small: bool) -> Job:
    model = vision.SwinTransformer(
        patch_size=[4, 4],
        embed_dim=8 if small else 96,
        depths=[2] if small else [2, 2, 2, 2],
        num_heads=[2] if small else [3, 6, 12, 24],
        window_size=[4, 4] if small else [7, 7],
        stochastic_depth_prob=0.0,
    )
    return _on_images(model, 64, small)


def _efficientnet(small: bool) -> Job:
    if small:
        stage = vision.efficientnet.MBConvConfig(2, 3, 2, 8, 8, 1)
        model = vision.EfficientNet([stage], dropout=0.0, stochastic_depth_prob=0.0)
    else:
        model = vision.efficientnet_b0(dropout=0.0, stochastic_depth_prob=0.0)
    return _on_images(model, 64, small)


def _decoder(config: Any, small: bool, *sizes: int) -> Any:
    """For decoding, in bfloat16. `sizes` are those that `_TINY_DECODER` names."""
    chosen = _TINY_DECODER if small else dict(zip(_TINY_DECODER, sizes, strict=True))
    build = transformers.AutoModelForCausalLM.from_config
    model = build(config(tie_word_embeddings=True, **chosen), dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def _llama_1b(small: bool) -> Any:
    return _decoder(transformers.LlamaConfig, small, 128256, 2048, 8192, 16, 32, 8, 64)


def _qwen3_1b7(small: bool) -> Any:
    return _decoder(transformers.Qwen3Config, small, 151936, 2048, 6144, 28, 16, 8, 128)


def _gemma_2b(small: bool) -> Any:
    return _decoder(transformers.GemmaConfig, small, 256000, 2048, 16384, 18, 8, 1, 256)


#: Each takes whether to build a tiny version, for the simulator.
TRAINED: dict[str, Callable[[bool], Job]] = {
    "train-gpt2": _gpt2,
    "train-llama": _llama,
    "train-qwen3": _qwen3,
    "train-gemma2": _gemma2,
    "train-t5": _t5,
    "train-bert": _bert,
    "train-resnet50": _resnet50,
    "train-convnext": _convnext_tiny,
    "train-vit": _vit,
    "train-swin": _swin,
    "train-efficientnet": _efficientnet,
}
#: The model and the batch size of each decoding step.
DECODED: dict[str, tuple[Callable[[bool], Any], int]] = {
    "decode-llama1b-1": (_llama_1b, 1),
    "decode-llama1b-8": (_llama_1b, 8),
    "decode-qwen1b7-1": (_qwen3_1b7, 1),
    "decode-gemma2b-1": (_gemma_2b, 1),
}
MODELS = {**dict.fromkeys(TRAINED, "training"), **dict.fromkeys(DECODED, "decoding")}
