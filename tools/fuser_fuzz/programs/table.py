# The statements that programs are made of.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A new op is one more line here. `{x}` is the tensor that the statement works on, and
each other hole is filled by the method of `Holes` with its name. A hole has one value
throughout a line, so `{y2}` is a second `{y}`. A line need not suit every tensor: the
generator drops what eager PyTorch refuses."""

from __future__ import annotations


def _lines(text: str) -> list[str]:
    return text.strip().splitlines()


def _each(template: str, names: str) -> list[str]:
    return [template.replace("@", name) for name in names.split()]


ARITHMETIC = [
    *_each("{x} @ {operand}", "+ + + - - * * * / /"),
    *_each("{number} @ {x}", "+ - * /"),
    *_each("{x} @ {operand}", "< <= > >= == != % //"),
    *_each("{x}.@()", "neg abs sqrt square reciprocal relu floor round trunc sign"),
    *_each("{x}.@()", "isnan isinf isfinite nan_to_num logical_not"),
    *_each("torch.@({x}, {y})", "maximum minimum fmax copysign fmod logical_and"),
    *_each("{mask} @ {mask2}", "& | ^"),
    *_lines("""
{x} * {y} + {y2}
{x} * {number} - {y}
({x} + {y}) - {x}
{x} * {x}
{x}.abs().sqrt()
{x}.to({dtype})
{x}.to({dtype})
{x}.to({dtype}).to({x}.dtype)
{x}.float()
{x} == {element}
{x} <= {element}
{x} * ({x} != {element})
{x}.clamp(max={element})
{x}.clamp(min={constant})
{x}.clamp(-1, {constant})
{x}.clamp({y}, {y2})
torch.where({mask}, {x}, {operand})
torch.where({mask}, {constant}, {constant2})
{x}.masked_fill({mask}, {constant})
torch.add({x}, {y}, alpha={constant})
torch.sub({x}, {y}, alpha={constant})
torch.addcmul({x}, {y}, {y2}, value={constant})
torch.addcdiv({x}, {y}, {y2}, value={constant})
torch.lerp({x}, {same}, {constant})
torch.lerp({x}, {same}, {same2})
torch.div({x}, {operand}, rounding_mode="trunc")
F.leaky_relu({x}, 0.1)
F.hardtanh({x})
F.hardshrink({x}, 0.1)
F.threshold({x}, {element}, {constant})
{x} + torch.arange({x}.shape[-1], device={x}.device) * {constant}
"""),
]

FUNCTIONS = [
    *_each("{x}.@()", "exp exp tanh sigmoid sin cos erf expm1 exp2 atan"),
    *_each("({x}.abs() + 0.5).@()", "log log2 log1p rsqrt"),
    *_each("F.@({x})", "silu silu gelu gelu softplus elu mish hardswish logsigmoid"),
    *_each("torch.@({x}, {y})", "atan2 hypot xlogy logaddexp"),
    *_lines("""
{x}.log()
{x} ** {exponent}
{x}.abs() ** {y}
F.gelu({x}, approximate="tanh")
F.silu({x} * {y} + {y2})
"""),
]

VIEWS = _lines("""
{x}[{cut}]
{x}[{cut}]
{x}[{cut}]
{x}[{cut}]
{x}.select({dim}, {position})
{x}.narrow({dim}, 1, {size} - 1)
{x}.transpose({dim}, {dim2})
{x}.t()
{x}.mT
{x}.permute({order})
{x}.unsqueeze({dim})
{x}.squeeze({dim})
{x}.squeeze()
{x}.expand(2, *{x}.shape)
{x}.expand_as({y})
{x}.unsqueeze(-1).expand(*{x}.shape, 3)
{x}.reshape(-1)
{x}.reshape({size}, -1)
{x}.reshape(-1, {size})
{x}.view(-1, 2)
{x}.flatten(1)
{x}.unflatten({dim}, (2, {size} // 2))
{x}.view_as({x})
{x}.chunk(2, {dim})
{x}.chunk(2, {dim})[-1]
{x}.split([1, {size} - 1], {dim})
{x}.unbind({dim})[-1]
{x}.diagonal()
{x}.unfold({dim}, 2, {step})
{x}.as_strided((2,), ({step},))
{x}.as_strided((2, 2), (1, 2), {step})
{x}.detach()
{x}.contiguous()
""")

COPIES = _lines("""
{x}.clone()
{x}.clone()
{x}.clone(memory_format=torch.contiguous_format)
{x}.flip({dims})
{x}.roll({shift}, {dim})
{x}.roll({shift})
{x}.repeat(2, *[1] * {x}.ndim)
{x}.repeat_interleave(2, {dim})
{x}.tril({shift})
{x}.triu()
F.pad({x}, ({shift}, {step}))
F.pad({x}, (1, 0, {shift}, 1), value={constant})
F.pad({x}, (1, 1), mode="reflect")
F.pad({x}, ({step}, 1), mode="replicate")
F.pad({x}, (1, {step}), mode="circular")
F.max_pool1d({x}, 3, {step}, 1)
F.max_pool2d({x}, 2, ceil_mode=True)
F.interpolate({x}, scale_factor=2)
torch.cat([{x}, {same}], {dim})
torch.cat([{longer}, {x}, {x}], {dim})
torch.stack([{x}, {same}], {dim})
torch.zeros_like({x})
torch.full_like({x}, {constant})
{x}.new_ones({x}.shape)
{x}.select_scatter({same}.select({dim}, 0), {dim}, {position})
{x}.slice_scatter({same}.narrow({dim}, 0, 1), {dim}, -1)
torch.slice_scatter({x}, {same}[::2], 0, step=2)
""")

INDEXING = _lines("""
{x}.index_select({dim}, {indices})
{x}[{before}{indices}]
{x}[{before}{indices} - {size}]
{x}.gather({dim}, {picks})
{x}.gather({dim}, {same}.argmax({dim}, keepdim=True))
{x}.scatter({dim}, {places}, {same})
{x}.scatter({dim}, {places}, {constant})
{x}.scatter_add({dim}, {picks}, {same})
{x}.index_add({dim}, {indices}, {same}.index_select({dim}, {indices}))
{x}.scatter_reduce({dim}, {picks}, {same}, "amax", include_self={flag})
{x}.index_fill({dim}, {indices}, {constant})
F.embedding({indices} % {x}.shape[0], {x})
""")

UPDATES = [
    *_each("{x}.@_({operand})", "add add sub mul mul div"),
    *_each("{x}[{cut}] @ {part}", "= = = += += *= -="),
    *_each("{x}.@_()", "zero neg relu abs sigmoid"),
    *_lines("""
{x}.copy_({y})
{x}.copy_({same})
{x}.fill_({constant})
{x}.clamp_(min={constant})
{x}.add_({y}, alpha={constant})
{x}.mul_({constant}).addcmul_({y}, {y}, value={constant2})
{x}.lerp_({same}, {constant})
{x}.masked_fill_({mask}, {constant})
{x}[{mask}] = {constant}
{x}[{before}{distinct}] = {constant}
{x}[{before}{distinct}] += {constant}
{x}.index_copy_({dim}, {distinct}, {same}.index_select({dim}, {distinct}))
{x}.index_add_({dim}, {indices}, {same}.index_select({dim}, {indices}))
{x}.scatter_({dim}, {places}, {same})
torch._foreach_mul_([{x}], {constant})
"""),
]

REDUCTIONS = [
    *_each("{x}.@({dims}, keepdim={flag})", "sum sum sum mean mean amax amax amin"),
    *_each("{x}.@({dims}, keepdim={flag})", "var std logsumexp"),
    *_each("{x}.@({dim}, keepdim={flag})", "max min argmax argmin prod any all"),
    *_each("{x}.@()", "sum mean max min argmax norm"),
    *_each("{x}.@({dim})", "cumsum cumsum logcumsumexp softmax softmax log_softmax"),
    *_each("{x} - {x}.@({dims}, keepdim=True)", "mean amax"),
    *_lines("""
{x}.sum({dims}, dtype=torch.float32)
{x}.median({dim}).values
{x}.cummax({dim})
{x}.any({dims})
torch.var_mean({x}, {dims}, correction=0)
{x}.sort(dim={dim}, descending={flag}, stable=True)
{x}.argsort(dim={dim}, stable=True)
{x}.topk({count}, {dim}, largest={flag})
{x}.topk({count}, {dim}).values
F.layer_norm({x}, {x}.shape[-1:])
F.layer_norm({x}, {x}.shape[-1:], {row}, {row2})
F.rms_norm({x}, {x}.shape[-1:], {row}, 1e-5)
F.group_norm({x}, 1)
F.avg_pool1d({x}, 2, {step})
F.adaptive_avg_pool1d({x}, 3)
F.interpolate({x}, scale_factor=2, mode="linear")
F.batch_norm({x}, None, None, training=True)
F.normalize({x}, dim={dim})
F.mse_loss({x}, {same})
F.cross_entropy({x}, {same}.argmax(1))
"""),
]

#: PyTorch runs these, between fusions.
FOREIGN = _lines("""
{x} @ {matrix}
{x} @ {x}.mT
F.linear({x}, {matrix}.t())
{x}.digamma()
F.max_pool1d({x}, 29, 2, 14)
{x}[{mask}]
""")

#: Eager PyTorch refuses these before it runs a kernel.
REFUSED_ON_HOST = _lines("""
{x}.select_scatter({x}.select({dim}, 0), {dim}, -{size} - 1)
{x}.slice_scatter({x}, {dim}, 0, 1)
{x}.long().softmax({dim})
{x}.long() ** -1
{x}.long().mean()
{x}.half().masked_fill({mask}, -1e9)
torch.full_like({x}, 300, dtype=torch.int8)
{x}.long().add_(0.5)
{x}.bool() - {mask}
{x}.topk({size} + 1, {dim})[0]
{x}.narrow({dim}, 0, 0).amax({dim})
{x} + {longer}
{x}.expand(2, *{x}.shape).add_(1)
F.celu({x}.float(), 0.0)
F.softshrink({x}.float(), -1.0)
""")

#: On a GPU, these fail an assertion in a kernel.
REFUSED_ON_DEVICE = _lines("""
{x}.index_select({dim}, {indices} + {size})
{x}[{before}{indices} - 2 * {size}]
{x}.gather({dim}, {picks} + {size})
{x}.scatter({dim}, {places} + {size}, 1)
F.binary_cross_entropy(torch.full_like({x}.float(), 1.5), torch.ones_like({x}.float()))
""")

#: How a second input may share the memory of a first.
ALIASES = _lines("""
{x}
{x}[{cut}]
{x}[{cut}]
{x}.transpose({dim}, {dim2})
{x}.view(-1)
{x}.detach()
""")

#: The groups of statements, each with the weights that a program may give it. Leaving
#: whole groups out lets those that stay meet more often.
GROUPS = [
    (ARITHMETIC, (3, 6, 6)),
    (FUNCTIONS, (0, 0, 1, 3)),
    (VIEWS, (0, 2, 4, 6)),
    (COPIES, (0, 1, 3)),
    (INDEXING, (0, 0, 1, 2)),
    (UPDATES, (0, 0, 3, 6)),
    (REDUCTIONS, (0, 0, 2, 4)),
    (FOREIGN, (0, 0, 0, 1)),
]
