# `fuser.all_reduce` at each level and mix of levels, in hand-written kernels.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import dataclasses
import math

import fuser
import pytest
import torch
from fuser._private._native import Program
from support import assert_matches

# The axes of a test's arrays, from the slowest to the fastest.
AXES = ("round", "grid_y", "grid_x", "cluster", "block_z", "block_y", "block_x")


@dataclasses.dataclass
class Reduction:
    """`start` makes the states %s0... from %x and its number %id."""

    types: list[str]
    identities: str
    start: str
    combine: str
    lanes: int = 1


def add(lanes=1):
    t = f"vector<{lanes}xf32>" if lanes > 1 else "f32"
    start = f"%s0 = arith.addf %x, %x : {t}"
    return Reduction([t], "0.0 : f32", start, f"%c0 = arith.addf %a0, %b0 : {t}", lanes)


ARGMAX = Reduction(
    ["f16", "i64"],
    f"0xFC00 : f16, {2**62} : i64",
    """%whole = math.floor %x : f32
       %s0 = arith.truncf %whole : f32 to f16
       %s1 = arith.extui %id : i32 to i64""",
    """%above = arith.cmpf ogt, %a0, %b0 : f16
       %tie = arith.cmpf oeq, %a0, %b0 : f16
       %first = arith.cmpi slt, %a1, %b1 : i64
       %keep = arith.select %tie, %first, %above : i1
       %c0 = arith.select %keep, %a0, %b0 : f16
       %c1 = arith.select %keep, %a1, %b1 : i64""",
)
LANES = "vector<8xf32>"
WELFORD = Reduction(
    [LANES, LANES, "f32"],
    "0.0 : f32, 0.0 : f32, 0.0 : f32",
    f"""%s0 = arith.addf %x, %x : {LANES}
        %s1 = arith.constant dense<0.0> : {LANES}
        %s2 = arith.constant 1.0 : f32""",
    f"""%c2 = arith.addf %a2, %b2 : f32
        %least = arith.constant 1.0 : f32
        %count = arith.maximumf %c2, %least : f32
        %share = arith.divf %b2, %count : f32
        %shares = vector.broadcast %share : f32 to {LANES}
        %counts = vector.broadcast %a2 : f32 to {LANES}
        %delta = arith.subf %b0, %a0 : {LANES}
        %step = arith.mulf %delta, %shares : {LANES}
        %c0 = arith.addf %a0, %step : {LANES}
        %square = arith.mulf %delta, %step : {LANES}
        %cross = arith.mulf %square, %counts : {LANES}
        %both = arith.addf %a1, %b1 : {LANES}
        %c1 = arith.addf %both, %cross : {LANES}""",
    lanes=8,
)


def element(t):
    return t.removesuffix(">").split("x")[-1]


def build(reduction, sizes, over, last_block, dynamic):
    """Every thread stores its results and whether they are valid."""
    types, lanes = reduction.types, reduction.lanes
    total = math.prod(sizes.values())
    outputs = [
        f"memref<{total * (lanes if 'vector' in t else 1)}x{element(t)}>"
        for t in [*types, "i1"]
    ]

    def each(pattern, separator=", "):
        return separator.join(
            pattern.format(i=i, t=t, out=outputs[i]) for i, t in enumerate(types)
        )

    def join(lines):
        return "\n".join(lines)

    stores = join(
        f"fuser.store %r{i}, %out{i}[{'%wide' if 'vector' in t else '%id'} : i32]"
        f" : {t} -> {outputs[i]}"
        for i, t in enumerate([*types, "i1"])
    )
    number = join(
        f"%m{i} = arith.muli %n{i}, %{size} : index\n"
        f"%n{i + 1} = arith.addi %m{i}, %{index} : index"
        for i, (index, size) in enumerate(
            zip(["by", "bx", "tz", "ty", "tx"], ["gy", "gx", "nz", "ny", "nx"])
        )
    )
    cluster = "clusters(%ux, %uy, %uz) in (%sx = %cluster, %sy = %one, %sz = %one)"
    x = f"vector<{lanes}xf32>" if lanes > 1 else "f32"
    return Program(f"""
    func.func @f(%in: memref<?xf32>, %threads: index) -> ({", ".join(outputs)}) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      {join(f"%{axis} = arith.constant {n} : index" for axis, n in sizes.items())}
      %blocks = arith.muli %grid_x, %cluster : index
      {join(f"%out{i} = gpu.alloc () : {t}" for i, t in enumerate(outputs))}
      gpu.launch {cluster if sizes["cluster"] > 1 else ""}
          blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %grid_y, %gz = %one)
          threads(%tx, %ty, %tz) in (%nx = {"%threads" if dynamic else "%block_x"},
                                     %ny = %block_y, %nz = %block_z) {{
        scf.for %n0 = %zero to %round step %one {{
          {number}
          %turn = arith.index_cast %n0 : index to i32
          %id = arith.index_cast %n5 : index to i32
          %lanes = arith.constant {lanes} : i32
          %wide = arith.muli %id, %lanes : i32
          %x = fuser.load %in[%wide : i32] : memref<?xf32> -> {x}
          {reduction.start}
          {each("%r{i}")}, %r{len(types)} = fuser.all_reduce {each("%s{i}")}
              over [{", ".join(over)}] identity [{reduction.identities}]
              {"last_block round %turn : i32 of %round" if last_block else ""}
              : ({each("{t}")}) -> ({each("{t}")}, i1) {{
          ^bb0({each("%a{i}: {t}")}, {each("%b{i}: {t}")}):
            {reduction.combine}
            fuser.yield {each("%c{i}")} : {each("{t}")}
          }}
          {stores}
        }}
        gpu.terminator
      }}
      return {", ".join(f"%out{i}" for i in range(len(outputs)))} : {", ".join(outputs)}
    }}""")


def check(device, reduction, over, last_block=False, dynamic=False, **extents):
    sizes = {axis: extents.get(axis, 3 if axis == "round" else 1) for axis in AXES}
    over = over.split()
    inner = [AXES.index(axis) for axis in AXES if axis in over]
    outer = [i for i in range(len(AXES)) if i not in inner]
    members = math.prod(sizes[axis] for axis in over)

    def by_team(array):
        """[team, member, lane]"""
        array = array.reshape(*sizes.values(), -1)
        return array.permute(*outer, *inner, -1).reshape(-1, members, array.shape[-1])

    program = build(reduction, sizes, over, last_block, dynamic)
    x = torch.randn(math.prod(sizes.values()) * reduction.lanes) + 1
    runs = []
    for seed in range(2):
        with fuser.Simulator(checks=True, seed=seed):
            *results, valid = program([device.put(x), sizes["block_x"]])
        valid = by_team(valid.cpu())[..., 0]
        threads = math.prod(sizes[a] for a in over if a.startswith("block"))
        assert (valid.sum(1) == (threads if last_block else members)).all()
        results = [
            by_team(r.cpu())[valid].unflatten(0, (len(valid), -1)) for r in results
        ]
        assert all((r == r[:, :1]).all() for r in results), "members disagree"
        runs.append([r[:, 0] for r in results])
    assert all(map(torch.equal, *runs)), "the order of blocks changed the bits"

    teams = by_team(x).double()
    if reduction is ARGMAX:
        best, where = teams.floor().max(1)
        ids = by_team(torch.arange(len(x)))[..., 0]
        expected = [best, ids.gather(1, where)]
    elif reduction is WELFORD:
        variance, mean = torch.var_mean(2 * teams, 1, correction=0)
        expected = [
            mean,
            variance * members,
            torch.full((len(teams), 1), members * 1.0),
        ]
    else:
        expected = [2 * teams.sum(1)]
    for got, want in zip(runs[0], expected, strict=True):
        assert_matches(got, want, scale=math.sqrt(members))


MIXES = [
    {"over": "block_x", "block_x": 8, "block_y": 5},
    {"over": "block_y", "block_x": 4, "block_y": 24},
    {"over": "block_x block_z", "block_x": 2, "block_y": 4, "block_z": 12},
    {"over": "block_x", "block_x": 320, "block_y": 2},
    {"over": "block_x", "block_x": 33, "block_y": 3},
    {"over": "block_x block_y", "block_x": 37, "block_y": 2, "dynamic": True},
    {"over": "block_y", "block_x": 64, "block_y": 11},
    {"over": "cluster", "block_x": 40, "cluster": 4},
    {"over": "block_x cluster", "block_x": 96, "cluster": 8, "grid_x": 2},
    {"over": "block_y cluster", "block_x": 128, "block_y": 3, "cluster": 2},
    {"over": "block_x grid_x", "block_x": 64, "grid_x": 7, "grid_y": 2},
    {"over": "block_y grid_y", "block_x": 48, "block_y": 2, "grid_x": 2, "grid_y": 5},
    {
        "over": "block_x grid_x grid_y",
        "block_x": 16,
        "grid_x": 11,
        "grid_y": 7,
        "last_block": True,
    },
    {"over": "grid_y", "block_x": 5, "grid_x": 3, "grid_y": 6, "last_block": True},
    {
        "over": "block_x cluster grid_x",
        "block_x": 32,
        "cluster": 2,
        "grid_x": 3,
        "last_block": True,
    },
]


@pytest.mark.parametrize("mix", MIXES, ids=lambda m: "-".join(map(str, m.values())))
@pytest.mark.parametrize(
    "reduction", [add(), ARGMAX, WELFORD], ids=["sum", "argmax", "welford"]
)
def test_levels(device, reduction, mix):
    check(device, reduction, **mix)


@pytest.mark.parametrize("last_block", [False, True])
def test_a_wide_state_takes_several_rounds_of_tickets(device, last_block):
    check(device, add(32), "grid_x", last_block, block_x=512, grid_x=19, round=2)
