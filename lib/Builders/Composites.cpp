// Normalizations, written with the other ops as a user would write them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Builders/Definition.h"

namespace mlir::fuser::build {

static Reduction planOver(Tensor x, ArrayRef<int64_t> dims,
                          bool keepsAxes = true) {
  return {cast(x, getFloatType(x->dtype)), dims, keepsAxes};
}

static Tensor getPeak(Tensor x, int64_t dim) {
  Reduction plan = planOver(x, dim);
  return plan.finish(reduce(Combiner::Max, plan.source, plan.axes, -kInfinity));
}

/// The exponentials, of which the largest is 1, and the inverse of their sum.
static Tensors softmaxFactors(Tensor x, int64_t dim) {
  Tensor weights = apply("exp", x - getPeak(x, dim));
  return {weights,
          share(x->builder.constant(1), apply("sum", weights, dim, true))};
}

static Tensor softmax(Tensor x, int64_t dim) {
  Tensors factors = softmaxFactors(x, dim);
  return factors[0] * factors[1];
}

static Tensor logSoftmax(Tensor x, int64_t dim) {
  Tensor shifted = x - getPeak(x, dim);
  return shifted - apply("log", apply("sum", apply("exp", shifted), dim, true));
}

static Tensor logSumExp(Tensor x, const Dims &dims, bool keepsAxes) {
  Reduction plan = planOver(x, dims, keepsAxes);
  Tensor peak = reduce(Combiner::Max, plan.source, plan.axes, -kInfinity);
  Tensor weights = apply("exp", plan.source - unsqueeze(peak, plan.axes));
  // An infinite peak made the sum NaN, and is itself the answer.
  auto finish = [](Element peak, Element total) {
    return select(abs(peak) == kInfinity, peak, peak + math("log", total));
  };
  return plan.finish(
      map(finish, peak, reduce(Combiner::Add, weights, plan.axes)));
}

static Axes getLastAxes(Tensor x, const Dims &dims, MaybeTensor weight) {
  int64_t count = std::max<int64_t>(weight ? (*weight)->getRank() : 0, 1);
  Axes axes = x->builder.getAxes(dims.empty() ? getAxes(-count, 0) : Axes(dims),
                                 x->getRank());
  llvm::sort(axes);
  return axes;
}

/// A parameter that has one axis for each of `axes` lies on them.
static Tensor scaleAndShift(Tensor x, const Axes &axes, MaybeTensor weight,
                            MaybeTensor bias) {
  for (MaybeTensor *parameter : {&weight, &bias})
    if (Tensor y = parameter->value_or(Tensor());
        y && y->shape.size() == axes.size())
      *parameter = unsqueeze(cast(y, getComputeType(y->dtype)),
                             getAxes(0, x->getRank(), axes));
  if (weight)
    return bias ? apply("fma", x, *weight, *bias) : x * *weight;
  return bias ? x + *bias : x;
}

/// The mean, the biased variance and the count.
static std::tuple<Tensor, Tensor, Scalar> getMoments(Tensor x,
                                                     const Axes &axes) {
  Reduction plan = planOver(x, axes);
  Tensors states = welford(plan.source, plan.axes);
  Scalar count = x->builder.scalar(plan.getCount());
  return {states[0], share(states[1], count), count};
}

static Tensor standardize(Tensor x, const Axes &axes, Tensor mean,
                          Tensor scale) {
  Tensor centered = x - unsqueeze(mean, axes);
  return centered * unsqueeze(scale, axes);
}

static Tensor layerNorm(Tensor x, MaybeTensor weight, MaybeTensor bias,
                        Operand epsilon, const Dims &dims) {
  Axes axes = getLastAxes(x, dims, weight ? weight : bias);
  auto [mean, variance, count] = getMoments(x, axes);
  Tensor scale = apply("rsqrt", variance + epsilon);
  return scaleAndShift(standardize(x, axes, mean, scale), axes, weight, bias);
}

static Tensor rmsNorm(Tensor x, MaybeTensor weight, Operand epsilon,
                      const Dims &dims) {
  Axes axes = getLastAxes(x, dims, weight);
  x = cast(x, getFloatType(x->dtype));
  Tensor scale = apply("rsqrt", apply("mean", terms(x, x), axes) + epsilon);
  return scaleAndShift(x * unsqueeze(scale, axes), axes, weight, {});
}

static Tensors batchNorm(Tensor x, MaybeTensor weight, MaybeTensor bias,
                         MaybeTensor runningMean, MaybeTensor runningVariance,
                         Operand momentum, Operand epsilon, bool isTraining,
                         bool hasChannelsLast) {
  FusionBuilder &b = x->builder;
  int64_t channel = b.getAxis(hasChannelsLast ? -1 : 1, x->getRank());
  Axes axes = getAxes(0, x->getRank(), channel);
  bool isTracked = runningMean && runningVariance;
  b.require(!axes.empty(), "expected a rank of at least 2, but got {0}", x);
  for (MaybeTensor running : {runningMean, runningVariance})
    b.require(running ? (*running)->getRank() == 1 : isTraining,
              "give the running statistics, each with one axis");
  if (b.hasFailed())
    return {};

  auto [mean, variance, count] =
      isTraining ? getMoments(x, axes)
                 : std::tuple(*runningMean, *runningVariance, Scalar());
  if (Definition *whole = isTraining && isTracked
                              ? needDefinition(b, "a running statistic")
                              : nullptr) {
    Tensor unbiased = variance * (count / (count - 1));
    whole->update(*runningMean, apply("lerp", *runningMean, mean, momentum));
    whole->update(*runningVariance,
                  apply("lerp", *runningVariance, unbiased, momentum));
  }
  Tensor scale = apply("rsqrt", variance + epsilon);
  Tensor normal = standardize(x, axes, mean, scale);
  return {scaleAndShift(normal, {channel}, weight, bias), mean, scale};
}

void addComposites(Table &table) {
  table.group = "Compositions";
  table.add("softmax(arg, dim=-1)", softmax,
            "`exp(arg)`, scaled to sum to 1 along `dim`.");
  table.add("log_softmax(arg, dim=-1)", logSoftmax,
            "The logarithm of `softmax`.");
  table.add("logsumexp(arg, dims=None, keepdim=False)", logSumExp,
            "`log(sum(exp(arg)))`, without overflow.");
  table.add("layer_norm(arg, weight=None, bias=None, eps=1e-5, dims=None)",
            layerNorm,
            "Layer norm through `welford`, by default over the axes of "
            "`weight`, or the last.");
  table.add("rms_norm(arg, weight=None, eps=1e-6, dims=None)", rmsNorm,
            "RMS norm, by default over the axes of `weight`, or the last.");
  table.add("batch_norm(arg, weight, bias, running_mean, running_var, "
            "momentum, eps, training, channels_last=False)",
            batchNorm,
            "The result, the mean and the inverse deviation. In training it "
            "updates the running statistics in place.");
  table.group = "";
  table.add("softmax_factors(arg, dim)", softmaxFactors);
}

} // namespace mlir::fuser::build
