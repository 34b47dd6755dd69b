# What JAX and torch-mlir export: its values, and the kernels that it gets.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import fuser
import pytest
import torch
from producers import SIZES, Jax, Torch, to_torch
from support import assert_matches, define

jax = pytest.importorskip("jax")

from imported_programs import PROGRAMS, REFUSED, batch_norm, layer_norm

F = torch.nn.functional
# The producers round in f32 too, in sums of up to some hundred terms.
SCALE = 10.0


def run(device, function, inputs):
    outputs = function(*(device.put(to_torch(x)) for x in inputs))
    return [torch.as_tensor(output).cpu() for output in outputs]


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - REFUSED.keys()))
def test_a_program_matches_its_producer(device, name):
    program = PROGRAMS[name]
    function = fuser.compile(str(program.export()))
    for sizes in SIZES if program.symbols else SIZES[:1]:
        inputs = program.make_inputs(sizes)
        outputs, expected = run(device, function, inputs), program.evaluate(inputs)
        assert [x.dtype for x in outputs] == [x.dtype for x in expected]
        for got, want in zip(outputs, expected):
            assert_matches(
                got, want.double() if want.is_floating_point() else want, SCALE
            )


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_op_and_the_cause(name):
    with pytest.raises(fuser.DefinitionError, match=REFUSED[name]):
        fuser.compile(str(PROGRAMS[name].export()))


@pytest.mark.parametrize(
    "name", ["jax_convolution_dynamic", "jax_recurrence", "torch_scatter_add"]
)
def test_a_module_object_needs_no_custom_syntax(sim, name):
    program = PROGRAMS[name]
    inputs = program.make_inputs()
    (got,) = run(sim, fuser.compile(program.export()), inputs)
    assert_matches(got, program.evaluate(inputs)[0].double(), SCALE)


def test_jax_checks_its_symbolic_sizes():
    function = fuser.compile(str(PROGRAMS["jax_layer_norm"].export()))
    with pytest.raises(
        fuser.InputError, match=r"args\[1\].shape\[0\] \(= 6\).*\(= 7\)"
    ):
        function(torch.ones(5, 7), torch.ones(6), torch.ones(7))


@pytest.mark.parametrize("name", ["torch_embedding", "torch_index_add"])
def test_an_index_out_of_range_is_a_fault(device, name):
    program = PROGRAMS[name]
    inputs = [x + 9 if x.dtype.kind == "i" else x for x in program.make_inputs()]
    function = fuser.compile(str(program.export()))
    with pytest.raises(fuser.KernelFault):
        run(device, function, inputs)
        fuser.synchronize()


def test_a_variance_survives_a_large_mean(sim):
    program = Torch(lambda x: x.var(1), "4,512")
    x = to_torch(program.make_inputs()[0]) + 1e4
    (got,) = fuser.compile(str(program.export()))(x)
    eager_error = (x.var(1) - x.double().var(1)).abs().max()
    # One unit in the last place of the mean moves a variance of 1 by less.
    assert (got - x.double().var(1)).abs().max() <= eager_error + 1e4 * 2**-23


def in_python_batch_norm(ops, x, weight, bias):
    return ops.batch_norm(x, weight, bias, None, None, 0.1, 1e-5, True)[0]


#: The arguments, and the fusion in JAX, in PyTorch and in Fuser's Python.
FUSIONS = {
    "layer_norm": (
        ["8192,4096", "4096", "4096"],
        layer_norm,
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
        lambda ops, x, weight, bias: ops.layer_norm(x, weight, bias),
    ),
    "softmax": (
        ["8192,4096"],
        jax.nn.softmax,
        lambda x: x.softmax(-1),
        lambda ops, x: ops.softmax(x),
    ),
    "long_softmax": (
        ["64,128256"],
        jax.nn.softmax,
        lambda x: x.softmax(-1),
        lambda ops, x: ops.softmax(x),
    ),
    "batch_norm": (
        ["64,256,28,28", "256", "256"],
        batch_norm,
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, True),
        in_python_batch_norm,
    ),
    "top_k": (
        ["256,32000"],
        lambda x: jax.lax.top_k(x, 50),
        lambda x: tuple(x.topk(50)),
        lambda ops, x: ops.topk(x, 50),
    ),
}


def count_instructions(ptx, prefix=""):
    return len(
        re.findall(rf"^\s+(?:@!?%p\d+\s+)?(?={prefix})[a-z].*;$", ptx, re.MULTILINE)
    )


@pytest.mark.parametrize("producer", [Jax, Torch])
@pytest.mark.parametrize("name", FUSIONS)
def test_an_imported_fusion_gets_the_kernel_of_pythons(name, producer):
    arguments, in_jax, in_torch, in_python = FUSIONS[name]
    program = producer(in_jax if producer is Jax else in_torch, *arguments)
    inputs = program.make_examples()
    imported = fuser.compile(str(program.export()))
    native = define(in_python, *inputs, static=True)

    def plan(fusion):
        report = fusion.explain(inputs, chip="sm_90")
        schedulers = [segment["scheduler"] for segment in report.segments]
        return schedulers, [(k.grid, k.block, k.cluster) for k in report.kernels]

    assert plan(imported) == plan(native)
    ours, theirs = (fusion.ptx(inputs, chip="sm_90") for fusion in (imported, native))
    for prefix in ("ld.global", "st.global", "shfl", "ex2", "div", "rcp"):
        assert count_instructions(ours, prefix) <= count_instructions(theirs, prefix)
    # A norm's last product and sum are two instructions here, and one fma there.
    assert count_instructions(ours) <= 1.06 * count_instructions(theirs)
    assert ".f64" not in ours
