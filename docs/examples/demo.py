# Compiles a layer norm and a top-k sampler, runs them, and checks them with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import sys

import fuser
import numpy as np
from fuser import FusionDefinition


def heading(text: str) -> None:
    print(f"\n== {text}\n")


def layer_norm() -> FusionDefinition:
    with FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1, -1], contiguity=True)
        weight = fd.define_tensor(shape=[-1], contiguity=True)
        variance, mean = fd.ops.var_mean(x, dims=[1], correction=0, keepdim=True)
        fd.add_output((x - mean) * fd.ops.rsqrt(variance + 1e-5) * weight)
    return fd


def likeliest(k: int) -> FusionDefinition:
    with FusionDefinition() as fd:
        logits = fd.define_tensor(shape=[-1, -1], contiguity=True)
        for result in fd.ops.topk(fd.ops.softmax(logits, dim=-1), k):
            fd.add_output(result)
    return fd


def check(name: str, got: np.ndarray, want: np.ndarray) -> None:
    error = np.abs(got - want).max() / np.abs(want).max()
    print(f"{name}: the largest error beside float64 is {error:.1e} of the range")
    if not error < 1e-5:
        sys.exit(f"{name} is wrong")


def main() -> None:
    rng = np.random.default_rng(0)
    norm = layer_norm()
    heading("Layer norm with dynamic sizes, on the simulator")
    for rows, width in ((64, 1024), (48, 1024), (3, 1025)):
        x = rng.standard_normal((rows, width), np.float32)
        weight = rng.standard_normal(width, np.float32)
        (y,) = norm.execute([x, weight])
        centered = x - x.mean(1, np.float64, keepdims=True)
        want = centered / np.sqrt(centered.var(1, keepdims=True) + 1e-5) * weight
        check(f"[{rows}, {width}]", y, want)
    print(f"3 calls compiled {fuser.cache_info().compiles} variants")

    heading("Its schedule for [16384, 4096] on an H100")
    large = [np.empty((16384, 4096), np.float32), np.empty(4096, np.float32)]
    print(norm.explain(large, chip="sm_90"))

    heading("The lines of its PTX that touch memory or other threads")
    for line in norm.ptx(large, chip="sm_90").splitlines():
        if any(word in line for word in (".entry", ".global.", "shfl.", "bar")):
            print(line)

    heading("The 5 likeliest of 5,000 tokens")
    logits = 4 * rng.standard_normal((2, 5000), np.float32)
    probabilities, tokens = likeliest(5).execute([logits])
    print(tokens, probabilities.round(3), sep="\n")
    weights = np.exp(logits.astype(np.float64))
    want = -np.sort(-weights / weights.sum(1, keepdims=True))[:, :5]
    check("probabilities", probabilities, want)
    check("tokens", tokens, np.argsort(-logits, kind="stable")[:, :5])


if __name__ == "__main__":
    main()
