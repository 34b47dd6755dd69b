# Reproduces the memory-bound parts of GPT-2 with Fuser, on a real sentence.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs GPT-2's 25 layer norms, its 12 bias + GELU steps, and the softmax and top 50
of its logits, and compares each with float64 and with the model's own result.

    python gpt2.py                      needs torch, transformers and the weights
    python gpt2.py --save arrays.npz    also keeps what it extracted
    python gpt2.py --load arrays.npz    needs only NumPy, and torch for a GPU
"""

import argparse
import importlib.util
import sys

import numpy as np
from fuser import FusionDefinition

MODEL = "openai-community/gpt2"
SENTENCE = "The Eiffel Tower is a famous landmark in the city of"
TOP = 50
EPS = 1e-5
# Of an error, over the largest value in its row.
TOLERANCE = 2e-5


def extract(sentence: str) -> dict[str, np.ndarray]:
    """The inputs and outputs of the steps to reproduce, from one forward pass."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    found: dict[str, list[torch.Tensor]] = {}

    def keep(**tensors: torch.Tensor) -> None:
        for name, tensor in tensors.items():
            found.setdefault(name, []).append(tensor)

    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.register_forward_hook(
                lambda m, x, y: keep(
                    norm_x=x[0][0], norm_weight=m.weight, norm_bias=m.bias, norm_y=y[0]
                )
            )
    for block in model.transformer.h:
        block.mlp.c_fc.register_forward_hook(
            lambda m, x, y: keep(gelu_x=x[0][0] @ m.weight, gelu_bias=m.bias)
        )
        block.mlp.act.register_forward_hook(lambda m, x, y: keep(gelu_y=y[0]))
    with torch.no_grad():
        logits = model(**tokenizer(sentence, return_tensors="pt")).logits[0]
        arrays = {name: torch.stack(tensors).numpy() for name, tensors in found.items()}
    best = logits[-1].topk(TOP).indices
    return {
        **arrays,
        "logits": logits.numpy(),
        "sentence": np.array(sentence),
        "word_ids": best.numpy(),
        "words": np.array([tokenizer.decode([token]) for token in best]),
    }


def define() -> tuple[FusionDefinition, ...]:
    with FusionDefinition() as norm:
        x, weight, bias = (norm.define_tensor([-1] * n, True) for n in (2, 1, 1))
        norm.add_output(norm.ops.layer_norm(x, weight, bias, EPS))
    with FusionDefinition() as gelu:
        x, bias = (gelu.define_tensor([-1] * n, True) for n in (2, 1))
        gelu.add_output(gelu.ops.tanh_gelu(x + bias))
    with FusionDefinition() as head:
        logits = head.define_tensor([-1, -1], True)
        head.add_output(head.ops.softmax(logits, dim=-1))
        for result in head.ops.topk(logits, TOP):
            head.add_output(result)
    return norm, gelu, head


def run(fd: FusionDefinition, device: str, *arrays: np.ndarray) -> list[np.ndarray]:
    if device == "sim":
        return fd.execute(arrays)
    import torch

    outputs = fd.execute([torch.from_numpy(x).cuda() for x in arrays])
    return [y.cpu().numpy() for y in outputs]


def report(name: str, got: np.ndarray, **references: np.ndarray) -> bool:
    errors = {
        label: (np.abs(got - want) / np.abs(want).max(-1, keepdims=True)).max()
        for label, want in references.items()
    }
    print(
        f"{name:16}", ", ".join(f"{e:.1e} from {label}" for label, e in errors.items())
    )
    return all(error <= TOLERANCE for error in errors.values())


def reproduce(data: dict[str, np.ndarray], device: str) -> bool:
    norm, gelu, head = define()

    x, weight, bias = (data[f"norm_{name}"] for name in ("x", "weight", "bias"))
    got = np.stack([run(norm, device, *layer)[0] for layer in zip(x, weight, bias)])
    centered = x - x.mean(-1, np.float64, keepdims=True)
    want = centered / np.sqrt(centered.var(-1, keepdims=True) + EPS)
    want = want * weight[:, None] + bias[:, None]
    right = report(f"{len(x)} layer norms", got, float64=want, model=data["norm_y"])

    x, bias = data["gelu_x"], data["gelu_bias"]
    got = np.stack([run(gelu, device, *layer)[0] for layer in zip(x, bias)])
    u = x.astype(np.float64) + bias[:, None]
    want = 0.5 * u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
    right &= report(f"{len(x)} bias + GELU", got, float64=want, model=data["gelu_y"])

    logits = data["logits"]
    probabilities, values, tokens = run(head, device, logits)
    want = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    right &= report(
        "softmax", probabilities, float64=want / want.sum(-1, keepdims=True)
    )
    order = np.argsort(-logits, kind="stable")[:, :TOP]
    exact = np.array_equal(tokens, order)
    exact &= np.array_equal(values, np.take_along_axis(logits, order, -1))
    print(f"{f'top {TOP}':16}", "exact" if exact else "WRONG")

    words = dict(zip(data["word_ids"], data["words"]))
    print(f"\n{data['sentence']} ...")
    for token in tokens[-1, :5]:
        print(f"  {probabilities[-1, token]:6.1%} {words.get(token, token)}")
    return right and exact


def default_device() -> str:
    if importlib.util.find_spec("torch") is None:
        return "sim"
    return "cuda" if importlib.import_module("torch").cuda.is_available() else "sim"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sentence", default=SENTENCE)
    parser.add_argument("--save", metavar="FILE", help="write the extracted arrays")
    parser.add_argument("--load", metavar="FILE", help="read them, and skip the model")
    parser.add_argument("--device", choices=("cuda", "sim"))
    options = parser.parse_args()
    try:
        data = (
            dict(np.load(options.load)) if options.load else extract(options.sentence)
        )
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"gpt2.py: error: cannot get GPT-2's arrays: {error}")
    if options.save:
        np.savez_compressed(options.save, **data)
    return 0 if reproduce(data, options.device or default_device()) else 1


if __name__ == "__main__":
    sys.exit(main())
