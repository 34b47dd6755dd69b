# What the patterns' speed rests on at full size, as far as it shows without a GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import pytest
from fuser_bench import plans
from fuser_bench.patterns import PATTERNS, Maker
from support import count_spilled_bytes
from torch._functorch import config

# The most launches with static and with dynamic sizes. Any other pattern has one.
LAUNCHES = {
    "qk_norm_rope_cache_write-8192x32x8": (4, 5),
    "qk_norm_rope_cache_write-32x32x8": (1, 2),
    "moe_dispatch-4096x4096x8": (5, 5),
    "moe_combine-4096x4096x8": (5, 7),
    "attention_one_query-1x8192": (2, 2),
    "cross_entropy_step-4096x128256": (3, 3),
    "distillation_step-2048x128256": (4, 4),
    "embedding_step-16384x32000x2048": (6, 7),
    "clip_and_adamw_many_tensors-200": (5, 5),
    "adaptive_layer_norm_step-8x4096x1152": (3, 3),
    "batch_norm_relu_nhwc_step-128x256x56": (2, 2),
    "batch_norm_relu_nhwc_step-256x2048x7": (2, 2),
    "group_norm_silu_nhwc-16x320x64": (3, 3),
    "group_norm_silu_nhwc-2x128x512": (3, 3),
    "relu_max_pool_step-128x64x112": (2, 2),
    "graph_attention_messages-1000000x100000x64": (14, 17),
}
# These keep sorted keys or candidates in memory. The others store nothing of their
# inputs' size for a later kernel to read.
HAVE_WORKSPACE = ("graph_attention", "nearest_16_points", "long_sort")
# A thread of these loads single keys, or one element of each row.
LOAD_WORDS = ("long_sort", "cumulative_sum-4096x4096")
# The most bytes that a thread may spill with static sizes. Any other pattern has none.
SPILLS = {"top_p_filter-64x128256": 640, "attention_one_query-16x4096": 16}


def plan(name, system, folder=None):
    """The pattern's fusions, once for each call."""
    # The benchmark changes this setting for good, and other tests share the process.
    with config.patch(force_non_lazy_backward_lowering=False):
        found = plans.at_full_size(PATTERNS[name], system, plans.Plan("sm_90", folder))
    assert not any(graph["left"] for graph in found["plan"])
    fusions = [fusion for graph in found["plan"] for fusion in graph["fusions"]]
    return [fusion for fusion in fusions for _ in range(fusion["calls"])]


def check_traffic(name, fusions, launches):
    assert 0 < sum(len(fusion["kernels"]) for fusion in fusions) <= launches
    assert not any("fallback" in fusion["schedulers"] for fusion in fusions)
    if not name.startswith(HAVE_WORKSPACE):
        inputs = sum(x.nbytes for x in PATTERNS[name].build(Maker("meta"))[1])
        assert sum(fusion["workspace_bytes"] for fusion in fusions) < inputs / 10


@pytest.mark.parametrize("name", PATTERNS)
def test_with_static_sizes(name, tmp_path):
    fusions = plan(name, "fuser", tmp_path)
    check_traffic(name, fusions, LAUNCHES.get(name, (1, 1))[0])
    paths = list(tmp_path.glob("*.ptx"))
    assert max(map(count_spilled_bytes, paths)) <= SPILLS.get(name, 0)
    if not name.startswith(LOAD_WORDS):
        wide = r"ld\.global\S*\.(v4\.b32|v2\.b64)|cp\.async"
        assert all(re.search(wide, path.read_text()) for path in paths)


# PyTorch takes half a minute to trace 200 tensors of symbolic size.
@pytest.mark.parametrize("name", [name for name in PATTERNS if "adamw" not in name])
def test_with_dynamic_sizes(name):
    check_traffic(name, plan(name, "fuser-dynamic"), LAUNCHES.get(name, (1, 1))[1])
