# fuser.jax.jit beside JAX itself, through XLA's FFI.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import functools
import os
import subprocess
import sys

import fuser.jax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

INF, NAN = np.inf, np.nan
SPECIAL = np.float32([0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, INF, -INF, NAN])


@pytest.fixture(params=["sim", "cuda"], autouse=True)
def platform(request):
    try:
        [device, *_] = jax.devices({"sim": "cpu", "cuda": "gpu"}[request.param])
    except RuntimeError:
        pytest.skip("there is no GPU")
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield request.param


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def count_fusions(function, *inputs):
    return jax.jit(function).lower(*inputs).as_text().count("custom_call @fuser")


def assert_same(got, want, exact=False):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        assert jax.typeof(ours) == jax.typeof(theirs)
        if exact or not jnp.issubdtype(ours.dtype, jnp.floating):
            np.testing.assert_array_equal(*(np.float64(x) for x in (ours, theirs)))
        else:
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


def check(function, *inputs, fusions=1, exact=False):
    fused = fuser.jax.jit(function)
    assert count_fusions(fused, *inputs) == fusions
    assert_same(fused(*inputs), jax.jit(function)(*inputs), exact)
    return fused


def kept_by_xla(function, *inputs):
    """The ops that compute something, in the lowered text."""
    text = fuser.jax.jit(function).lower(*inputs).as_text()
    lines = (line for line in text.splitlines() if "@fuser" not in line)
    words = {word for line in lines for word in line.split() if "hlo." in word}
    return {w.split(".")[1].split("(")[0].strip('"') for w in words if w[0] in 's"c'}


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def model(w, x):
    hidden = jax.nn.gelu(layer_norm(x) @ w)
    return -jax.nn.log_softmax(jax.nn.relu(hidden) @ w.T + x)[:, 0].mean()


def test_functions_of_floats():
    names = """abs acos asin asinh atan atanh ceil cos cosh erf erf_inv erfc exp exp2
    expm1 floor is_finite lgamma log1p logistic neg sin sinh square tan tanh"""

    def function(x, y):
        plain = [getattr(lax, name)(x) for name in names.split()]
        positive = [f(y) for f in (lax.log, lax.sqrt, lax.rsqrt, lax.acosh)]
        powers = [y**x, x**5, y**-2, lax.atan2(x, y), lax.rem(y, x), x / y]
        return plain, positive, powers, lax.clamp(-0.1, x, 0.2), lax.nextafter(x, y)

    x = np.tanh(normal(37)) * 0.9
    check(function, x, x + 2)
    assert kept_by_xla(function, x, x) == set()


def test_special_values():
    def function(x):
        rounded = lax.round(x), jnp.round(x), x.astype(jnp.int32), x.astype(bool)
        signs = lax.sign(x), 1 / lax.sign(x), 1 / lax.round(x)
        return rounded, signs, jnp.maximum(x, 1), jnp.minimum(x, 1), x.view(jnp.int32)

    check(function, SPECIAL, exact=True)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int8])
def test_integers(dtype):
    def function(a, b):
        shifts = lax.shift_left(a, b), lax.shift_right_logical(a, b), a >> b
        bits = a & b, a | ~b, (a > b) ^ (a == 7), ~(a <= b)
        sums = a.sum(dtype=dtype), a.max(), lax.cumsum(a), lax.sign(a)
        return lax.div(a, b), lax.rem(a, b), a * b - 3, shifts, bits, sums

    a, b = (np.array(v).astype(dtype) for v in ([7, -7, 100, -128], [2, 0, 40, 3]))
    check(function, a, b)


def test_each_narrow_result_is_rounded():
    x, y = normal(64, dtype=jnp.bfloat16), normal(2, 64, dtype=jnp.bfloat16)
    function = lambda x, y: ((x * y + x) / 3).astype(jnp.float32)
    assert_same(fuser.jax.jit(function)(x, y), function(x, y), exact=True)


def test_shapes():
    def function(x):
        a, b = jnp.split(x * 2, [2], axis=1)
        joined = jnp.concatenate([b, -a], 1).transpose(2, 0, 1)[::-1, :, 1::2]
        padded = lax.pad(joined, x[0, 0, 0], [(1, 2, 0), (0, -1, 0), (0, 0, 0)])
        flat = padded.reshape(-1) + jnp.arange(padded.size)
        return flat, (x + 1).T, (x - 1).reshape(-1), (x * 3)[1], x, x.T

    check(function, normal(3, 5, 4), exact=True)


def test_reductions():
    def function(x):
        plain = x.sum((0, 2)), x.prod(0), x.max(1), x.min(), x.argmax(1), x.argmin(2)
        scans = jnp.cumsum(x, 2), lax.cummax(x, 0, reverse=True), lax.cumprod(x, 1)
        return plain, scans, (x > 0).all(0), (x > 1).any(), jax.nn.logsumexp(x, 1)

    check(function, normal(3, 5, 4))


@pytest.mark.parametrize("axes", [-1, 0, (0, 2), None])
def test_a_variance_takes_one_pass(axes):
    function = lambda x: (x.var(axes, ddof=1), x.mean(axes))
    x = normal(3, 5, 40) + 3
    text = check(function, x).lower(x).as_text()
    assert text.count("fuser.welford") == 1 and "fuser.reduce" not in text


def test_what_only_looks_like_a_variance():
    def function(x):
        centered = x - x.mean(0, keepdims=True)
        return (centered**2).sum(1), (centered**3).sum(0), (centered * x).sum(0)

    check(function, normal(6, 6))


def test_softmax_and_what_only_looks_like_one():
    def function(x):
        def softmax(peak):
            weights = jnp.exp(x - peak)
            return weights / weights.sum(1, keepdims=True)

        peak = x.max(1, keepdims=True)
        crosswise, floored = x.max(1)[None], jnp.maximum(0.5, peak)
        shared = jax.nn.softmax(x * 2), jax.nn.log_softmax(x * 2)
        return softmax(crosswise), softmax(floored), shared, jax.nn.softmax(-x, (0, 1))

    check(function, normal(6, 6))


def test_a_call_with_a_workspace():
    function = lambda x: (x.sum(0), lax.top_k(x.reshape(-1), 5))
    check(function, np.round(normal(20000, 4) * 99) + 0.5, exact=True)


def test_order():
    def function(x, payload):
        pairs = lax.sort((x, payload), dimension=0, num_keys=1, is_stable=True)
        return lax.top_k(x, 3), jnp.argsort(x), jnp.argsort(x, descending=True), pairs

    x = np.round(normal(5, 37) * 2) + 0.5
    check(function, x, normal(5, 37), exact=True)
    check(jnp.sort, SPECIAL, exact=True)


def test_indices_out_of_range_follow_jax():
    def function(x, rows, columns):
        taken = [jnp.take(x, rows, axis=1, mode=mode) for mode in ("fill", "clip")]
        return taken, x[rows], jnp.take_along_axis(x, columns, 1)

    inputs = normal(4, 6), np.int32([[1, -1], [9, -9]]), np.int32([[0], [6], [-2], [3]])
    check(function, *inputs, exact=True)
    assert "gather" not in kept_by_xla(function, *inputs)


def test_xla_keeps_the_rest():
    def function(x, key):
        noise = jax.random.normal(key, x.shape)
        spectrum = jnp.fft.fft(jnp.tanh(x) + noise).real
        return (spectrum * 2).at[1].set(0.0) + 1, jnp.zeros((0, 3)) + 1

    inputs = normal(8), jax.random.key(0)
    assert_same(fuser.jax.jit(function)(*inputs), jax.jit(function)(*inputs))
    assert {"fft", "scatter"} <= kept_by_xla(function, *inputs)
    check(lambda x: (x.T @ x, x[0, 0] * 2), normal(4, 4), fusions=0)


def test_products_cut_a_model_into_fusions():
    inputs = normal(16, 24), normal(6, 16)
    check(model, *inputs, fusions=3)
    assert kept_by_xla(model, *inputs) <= {"dot_general", "transpose", "constant"}


def test_control_flow():
    def function(x):
        def step(carry, row):
            return jax.nn.softmax(carry + row), carry.max()

        last, peaks = lax.scan(step, x[0], x)
        chosen = lax.cond(peaks[0] > 0, jnp.exp, jnp.sin, last)
        return lax.while_loop(lambda y: y.sum() < 30, lambda y: y * 2 + 1, chosen)

    check(function, normal(3, 8), fusions=5)


def test_effects_keep_their_order():
    seen = []

    def function(x):
        jax.debug.callback(seen.append, jnp.exp(x).sum(), ordered=True)
        jax.debug.callback(seen.append, x[0], ordered=True)

    fuser.jax.jit(function)(np.zeros(4, np.float32))
    jax.effects_barrier()
    assert seen == [4, 0]


TRANSFORMATIONS = {
    "grad": functools.partial(jax.value_and_grad, argnums=(0, 1)),
    "jvp": lambda f: lambda w, x: jax.jvp(f, (w, x), (w, x)),
    "vmap": lambda f: lambda w, x: jax.vmap(f, (None, 1))(w, x.reshape(2, 3, 16)),
    "vmap of grad": lambda f: (
        lambda w, x: jax.vmap(jax.grad(f), (None, 0))(w, x[:, None])
    ),
    "grad of grad": lambda f: jax.grad(lambda w, x: jax.grad(f)(w, x)[0, 0]),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_on_either_side(name):
    transform, inputs = TRANSFORMATIONS[name], (normal(16, 8) / 4, normal(6, 16))
    function = lambda w, x: jax.nn.silu(layer_norm(x) @ w).mean()
    expected = jax.jit(transform(function))(*inputs)
    for fused in transform(fuser.jax.jit(function)), fuser.jax.jit(transform(function)):
        assert count_fusions(fused, *inputs) >= 2
        assert_same(jax.jit(fused)(*inputs), expected)


def test_custom_rules_and_integer_results():
    @jax.custom_vjp
    def reversed_gradient(x):
        return x * 2

    reversed_gradient.defvjp(lambda x: (x * 2, None), lambda _, g: (-g,))

    def function(x):
        values, indices = lax.top_k(reversed_gradient(x), 2)
        return values.sum(), indices

    gradient = functools.partial(jax.grad, has_aux=True)
    assert_same(
        gradient(fuser.jax.jit(function))(normal(5)), gradient(function)(normal(5))
    )


def test_vmap_keeps_names_and_unmapped_results():
    def function(x, y):
        return lax.psum(x * 2, "batch") * x, jnp.exp(y)

    mapped = lambda f: jax.vmap(f, (0, None), (0, None), axis_name="batch")
    inputs = normal(3, 4), normal(5)
    assert_same(mapped(fuser.jax.jit(function))(*inputs), mapped(function)(*inputs))


def test_the_options_of_jit():
    table = jnp.arange(4.0)

    @fuser.jax.jit(static_argnames="power", donate_argnums=0)
    def function(tree, *, power):
        return {"y": tree["x"] ** power + table, "none": None}

    result = function({"x": jnp.full(4, 2.0)}, power=3)
    assert result["none"] is None and result["y"].tolist() == [8, 9, 10, 11]
    with pytest.raises(TypeError, match="expected a function"):
        fuser.jax.jit(3)


def test_an_exported_function_holds_its_fusions():
    function, x = fuser.jax.jit(jax.nn.softmax), normal(3, 7)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("fuser")]
    exported = jax.export.export(function, disabled_checks=allowed)(x)
    fuser.clear_cache()
    assert_same(exported.call(x), jax.nn.softmax(x))


SHARDED = """
import fuser.jax, jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(jax.devices("cpu"), ("rows",))
x = jax.device_put(jnp.arange(32.0).reshape(4, 8) / 9, NamedSharding(mesh, P("rows")))
part = lambda x: jax.lax.psum(jax.nn.softmax(x).sum(0), "rows") * jnp.sin(x)
spread = lambda f: jax.shard_map(f, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
total = lambda f: jax.grad(lambda x: f(x).sum())
fusions = lambda f: jax.jit(f).lower(x).as_text().count("custom_call @fuser")

for fused in spread(fuser.jax.jit(part)), fuser.jax.jit(spread(part)):
    assert fusions(fused) == 2
    np.testing.assert_allclose(jax.jit(fused)(x), jax.jit(spread(part))(x), rtol=1e-5)
    expected = jax.jit(total(spread(part)))(x)
    np.testing.assert_allclose(jax.jit(total(fused))(x), expected, rtol=1e-4, atol=1e-6)
assert fusions(fuser.jax.jit(jnp.exp)) == 0
"""


def test_shard_map(platform):
    if platform == "cuda":
        pytest.skip("this takes two devices")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    result = subprocess.run(
        [sys.executable, "-c", SHARDED],
        env=environment,
        capture_output=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode()
