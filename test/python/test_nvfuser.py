# Idioms of scripts that were written for nvFuser.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools

import pytest
import torch
from fuser import DataType, FusionDefinition, InputError, compute_tensor_descriptor
from fuser import ParallelType as P
from fuser.pytorch_utils import (
    python_scalar_to_nvfuser_dtype,
    torch_dtype_to_nvfuser_dtype,
)
from scheduling import Scheduled
from support import assert_matches


def test_inputs_take_transforms_and_print_them(device):
    def plan(s, f):
        for tensor in (*f.inputs, f.y):
            s.merge(tensor, 0)
            s.split(tensor, 0, 4)
            s.reorder(tensor, {0: 2})
            s.parallelize(tensor, 0, P.block_x)
        printed.extend(map(s.to_string, (*f.inputs, f.y)))
        assert s.user_schedule_ir().count("Merge:") == 3

    printed, inputs = [], torch.randn(2, 3, 5, 7)
    Scheduled(lambda o, a, b: a + b, plan, *inputs).check(device, torch.add)
    assert [text[:10] for text in printed] == [f"T{n}_g_float" for n in range(3)]
    for text in printed:
        assert text.count("{") == 3 and "[ithreadIdx.x" in text and "ceilDiv(" in text


def test_an_input_is_a_model_for_the_others(device):
    def plan(s, f):
        s.merge(f.x, 0)
        s.split(f.x, 0, 32)
        s.transform_like(f.x)
        s.parallelize(f.x, 0, P.grid_x)
        s.parallelize(f.x, 1, P.block_x)
        s.parallelize_like(f.x)
        s.cache_after(f.inputs[1])
        s.transform_like(f.x)
        s.parallelize_like(f.x)
        s.inline_most()

    fd = Scheduled(lambda o, a, b: o.exp(a) + b, plan, *torch.randn(2, 9, 11))
    launch = fd.check(device, lambda a, b: a.exp() + b).launch(device)
    assert (launch.grid, launch.block) == ((4, 1, 1), (32, 1, 1))


def test_the_split_of_a_kept_axis_reaches_the_row(device):
    def center(x, total):
        return total, x - total

    def plan(s, f):
        s.split(f.y, -1, 4)
        s.transform_like(f.y)
        printed.extend(map(s.to_string, (f.x, f.outputs[1])))

    printed, x = [], torch.randn(3, 10)
    fd = Scheduled(lambda o, x: center(x, o.sum(x, [1], keepdim=True)), plan, x)
    fd.check(device, lambda x: center(x, x.sum(1, True)))
    assert all("{ceilDiv(i1, 4)}" in text and "{4}" in text for text in printed)


def test_a_vector_is_passed_as_a_list_or_as_its_items(device):
    with FusionDefinition() as fd:
        x, shape = fd.define_tensor([-1]), fd.define_vector(2)
        fd.add_output(fd.ops.reshape(x, shape) * fd.define_scalar(DataType.Double))
    x = torch.arange(6.0)
    for sizes in ([2, 3], [[2, 3]], [(2, 3)], [2, 3]):
        assert torch.equal(device.run(fd, x, *sizes, 2.0)[0], x.reshape(2, 3) * 2)
    with pytest.raises(InputError, match="inputs"):
        device.run(fd, x, 2)


def test_a_data_type_may_follow_any_argument(device):
    def build(o, x):
        wide = DataType.Double
        return o.sum(x, wide), o.sum(x, 0, wide), o.max(x, [1], True, wide)

    def oracle(x):
        return x.sum(), x.sum(0), x.amax(1, True)

    outputs = device.check(build, oracle, torch.randn(3, 4))
    assert {y.dtype for y in outputs} == {torch.float64}


def test_a_definition_lists_its_inputs_and_outputs():
    with FusionDefinition() as fd:
        x, scale = fd.define_tensor([-1], dtype=torch.cfloat), fd.define_scalar()
        y = x * scale * fd.define_scalar(2)
        fd.add_output(y)
        fd.add_output(y, alias_input=x)
    assert (fd.inputs(), fd.outputs()) == ([x, scale], [y])
    assert [value.is_tensor() for value in fd.inputs()] == [True, False]


def test_welford_has_named_results_and_goes_on_from_them(device):
    def build(o, a, b):
        first = o.welford(a, [1])
        state = {"init_avg": first.avg, "init_var": first.var_sum, "init_N": first.n}
        return o.welford(b, [1], **state)

    for counts in [(5, 9), (0, 4), (3, 0)]:
        a, b = (torch.randn(2, n) + 3 for n in counts)
        whole = torch.cat([a, b], 1).double()
        avg, var_sum, n = device.compute(build, a, b)
        assert_matches(avg, whole.mean(1))
        assert_matches(var_sum, whole.var(1, correction=0) * whole.shape[1])
        assert n.tolist() == [sum(counts)] * 2


def test_axes_of_size_one_are_ranked_by_their_strides():
    assert compute_tensor_descriptor([2, 1, 3, 1, 4], [24, 4, 8, 4, 2]) == (
        [True, True, None, None, False],
        [4, 2, 3, 1, 0],
    )


def test_every_layout_fits_its_own_descriptor(sim):
    x = torch.randn(2, 1, 3, 8)[..., ::2]
    for order in itertools.islice(itertools.permutations(range(4)), 0, None, 3):
        for y in (x.permute(order), x.expand(2, 5, 3, 4).permute(order)):
            with FusionDefinition() as fd:
                fd.add_output(-fd.from_pytorch(y))
            assert torch.equal(sim.run(fd, y)[0], -y)


def test_the_types_of_numbers():
    wide = [DataType.Bool, DataType.Int, DataType.Double, DataType.ComplexDouble]
    numbers = [True, 3, 0.5, 1j]
    assert list(map(python_scalar_to_nvfuser_dtype, numbers)) == wide
    assert [torch_dtype_to_nvfuser_dtype(type(n)) for n in numbers] == wide
