// The ops that draw random numbers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each op is a formula of the 32-bit words of Philox4x32-10, which depend only
// on a seed, an offset and the element's position. With a seed for each row, a
// row's numbers do not depend on its place in the batch, as a server needs.

#include "Builders.h"
#include "fuser/Builders/Definition.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/Philox.h"

namespace mlir::fuser::build {

using Seed = std::optional<Operand>;
using Words = ArrayRef<Element>;

/// Each row is what `fuser.random` would give for its seed and offset alone.
static Tensor drawByRow(const Shape &shape, Operand seed, Operand offset) {
  FusionBuilder &b = seed->builder;
  int64_t rank = std::max(seed->getRank(), offset->getRank());
  Shape rows = shape.take(rank);
  Size count = shape.drop(rank).getProduct();
  Size length = (count + (kPhiloxWords - 1)) / kPhiloxWords;
  auto spread = [&](Operand x) {
    return x->isTensor ? unsqueeze(x, getAxes(x->getRank(), rank + 2)) : x;
  };
  // The words of a block have an axis of their own, so they share its rounds.
  Shape blocks = rows + Shape{length, kPhiloxWords};
  Tensor block = iota(b, blocks, rank), which = iota(b, blocks, rank + 1);
  Tensor words =
      mapAll({spread(seed), spread(offset), block, which}, [&](Words x) {
        LaneBuilder lanes(b.ir.getLoc(), b.ir);
        auto all = buildPhilox(lanes, x[0].value, x[1].value, x[2].value);
        return Element(b, selectWord(lanes, all, x[3].value), U32);
      });
  words = regroup(words, rows + Shape{length * kPhiloxWords});
  return regroup(slice(words, {{rank, 0, count}}), shape);
}

/// Maps `formula` over `parameters` and `count` random words for each element.
static Tensor draw(FusionBuilder &b, const Shape &shape, Seed seed, Seed offset,
                   SmallVector<Operand> parameters, DataType dtype, int count,
                   function_ref<Element(Words)> formula) {
  if (!seed != !offset)
    return b.fail("give both `rng_seed` and `rng_offset`, or neither");
  if (!seed) {
    Definition *whole = needDefinition(b, "a draw without `rng_seed`");
    if (b.hasFailed())
      return b.fail("");
    auto [own, number] = whole->takeRandomStream();
    seed = own, offset = b.constant(number);
  }
  for (Operand *word : {&*seed, &*offset}) {
    b.require(isInteger((*word)->dtype) &&
                  (*word)->getRank() <= shape.getRank(),
              "a seed or offset is an integer scalar, or an integer tensor "
              "with the leading axes of the result");
    *word = cast(*word, I64);
  }
  for (Operand &x : parameters)
    x = cast(x, dtype);
  for (uint64_t word : llvm::seq<uint64_t>(count)) {
    // Each further word of an element comes from a far offset.
    Operand start =
        word ? map([&](Element x) { return x ^ word << 62; }, *offset)
             : *offset;
    if ((*seed)->getRank() || start->getRank()) {
      parameters.push_back(drawByRow(shape, *seed, start));
      continue;
    }
    Value key = seed->getValue(), counter = start.getValue();
    parameters.push_back(b.infer<RandomOp>(U32, shape.getRank(), key, counter,
                                           shape.getValues(),
                                           shape.getStatic()));
  }
  return mapAll(parameters, formula);
}

/// A float in [0, 1), with as many random bits as it has digits.
static Element getUnit(Words words) {
  if (words.size() == 1)
    return (words[0] >> 8).to(F32) * 0x1p-24;
  Element high = words[0].to(U64), low = words[1].to(U64);
  return ((high << 21) | (low >> 11)).to(F64) * 0x1p-53;
}

static int getWordsPerFloat(FusionBuilder &b, DataType dtype) {
  b.require(isFloat(dtype), "random numbers are floats, and not {0}", dtype);
  return dtype == F64 ? 2 : 1;
}

static Tensor uniform(Operand low, Operand high, const Shape &shape, Seed seed,
                      Seed offset, DataType dtype) {
  FusionBuilder &b = low->builder;
  DataType wide = getComputeType(dtype);
  return draw(b, shape, seed, offset, {low, high}, wide,
              getWordsPerFloat(b, dtype), [&](Words x) {
                Element number =
                    (x[0] + getUnit(x.drop_front(2)) * (x[1] - x[0])).to(dtype);
                return select(number.to(wide) == x[1], x[0].to(dtype), number);
              });
}

/// The method of Box and Muller.
static Tensor normal(Operand mean, Operand deviation, const Shape &shape,
                     Seed seed, Seed offset, DataType dtype) {
  FusionBuilder &b = mean->builder;
  int count = getWordsPerFloat(b, dtype);
  return draw(b, shape, seed, offset, {mean, deviation}, getComputeType(dtype),
              2 * count, [&](Words x) {
                Element radius = math(
                    "sqrt", math("log", 1 - getUnit(x.slice(2, count))) * -2);
                Element cosine = math("cos", getUnit(x.take_back(count)) *
                                                 (2 * llvm::numbers::pi));
                return (x[0] + x[1] * radius * cosine).to(dtype);
              });
}

template <decltype(uniform) *Draw>
static Tensor drawLike(Tensor x) {
  FusionBuilder &b = x->builder;
  return b.keepChecks(
      Draw(b.constant(0), b.constant(1), x->shape, {}, {}, x->dtype), x);
}

/// It is never 0, and has all its digits near 0, where the least of many lies.
static Element getStandardExponential(Words words) {
  if (words.size() > 1)
    return -math("log1p", -max(getUnit(words), 0x1p-54));
  // The factor keeps the largest word below 1.
  Element v = fma(words[0].to(F32), 0x1p-32 - 0x1p-56, 0x1p-33);
  // The quick logarithm is good only to 2^-22 of 1. Below 2^-7, a series wins.
  Element far = createOp("math.log2", 1 - v, arith::FastMathFlags::afn) *
                -llvm::numbers::ln2;
  return select(v < 0x1p-7, fma(v, v * 0.5, v), far);
}

static Tensor exponential(Operand rate, const Shape &shape, Seed seed,
                          Seed offset, DataType dtype) {
  FusionBuilder &b = rate->builder;
  return draw(b, shape, seed, offset, {rate}, getComputeType(dtype),
              getWordsPerFloat(b, dtype), [&](Words x) {
                Element number = getStandardExponential(x.drop_front());
                number = x[0].constant == 1 ? number : over(number, x[0]);
                return (dtype == F16 ? max(number, 0x1p-24) : number).to(dtype);
              });
}

static Tensor bernoulli(Operand probability, const Shape &shape, Seed seed,
                        Seed offset) {
  return draw(probability->builder, shape, seed, offset, {probability}, F32, 1,
              [](Words x) { return getUnit(x[1]) < x[0]; });
}

static Tensor randint(FusionBuilder &b, Size low, Size high, const Shape &shape,
                      Seed seed, Seed offset, DataType dtype) {
  // One word divides among so many integers with a bias below 2^-12.
  constexpr uint64_t kFew = 1 << 20;
  b.require(low != INT64_MAX, "no `high` is above this `low`");
  b.check(low + 1, Relation::AtMost, high,
          "`high` must be at least {0}, which is `low` + 1, but is {1}");
  bool isFew = low.isStatic() && high.isStatic() &&
               uint64_t(high.value) - low.value <= kFew;
  return draw(b, shape, seed, offset, {b.scalar(low), b.scalar(high)}, I64,
              isFew ? 1 : 2, [&](Words x) {
                Element count = (x[1] - x[0]).to(U64), first = x[2].to(U64);
                if (isFew)
                  return (x[0] + (first * count >> 32)).to(dtype);
                Element second = x[3].to(U64);
                return (x[0] + ((first << 32) | second) % count).to(dtype);
              });
}

/// The indices run a race, each at a random speed in proportion to its weight.
static Tensor multinomial(Tensor weights, int64_t count, Seed seed,
                          Seed offset) {
  FusionBuilder &b = weights->builder;
  b.require(weights->getRank() && isFloat(weights->dtype),
            "expected floats with an axis, but got {0}", weights);
  Tensor speeds = estimate(weights, draw(b, weights->shape, seed, offset, {},
                                         F32, 1, getStandardExponential));
  if (count == 1)
    return apply("argmax", speeds, -1, true);
  return topk(speeds, b.constant(count))[1];
}

void addRandom(Table &table) {
  table.group = "Random";
  table.add("uniform(minval, maxval, shape, *, rng_seed=None, rng_offset=None, "
            "dtype='float32')",
            uniform,
            "Random numbers from `minval` up to, and without, `maxval`.");
  table.add("normal(mean, std, shape, *, rng_seed=None, rng_offset=None, "
            "dtype='float32')",
            normal, "Normally distributed random numbers.");
  table.add("rand_like(arg)", drawLike<uniform>,
            "`uniform` from 0 to 1, with the shape and type of `arg`.");
  table.add("randn_like(arg)", drawLike<normal>,
            "The standard `normal`, with the shape and type of `arg`.");
  table.add("exponential(rate, shape, *, rng_seed=None, rng_offset=None, "
            "dtype='float32')",
            exponential,
            "Positive, exponentially distributed random numbers, with the mean "
            "`1 / rate`.");
  table.add("bernoulli(probability, shape, *, rng_seed=None, rng_offset=None)",
            bernoulli, "Random bools, each true with that probability.");
  table.add("randint(low, high, shape, *, rng_seed=None, rng_offset=None, "
            "dtype='int64')",
            randint, "Random integers from `low` up to, and without, `high`.");
  table.add(
      "multinomial(weights, num_samples=1, *, rng_seed=None, rng_offset=None)",
      multinomial,
      "Distinct indices along the last axis, each drawn in proportion to its "
      "weight. The weights must be finite and not negative.");
}

} // namespace mlir::fuser::build
