// Tells the shapes of a program's results, for sizes that are not yet known.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Compilation.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
namespace json = llvm::json;

namespace {
/// Lists the scalar ops that lead to some values, each after its operands.
class StepWriter {
public:
  explicit StepWriter(const Signature &signature) : signature(signature) {}

  int64_t write(Value value) {
    if (!numbers.contains(value)) {
      json::Array step = describe(value);
      steps.push_back(std::move(step));
      numbers[value] = int64_t(steps.size()) - 1;
    }
    return numbers.at(value);
  }

  json::Array steps;

private:
  json::Array describe(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value))
      return json::Array{"argument",
                         signature.arguments[argument.getArgNumber()].name};
    if (std::optional<int64_t> integer = getConstantIntValue(value))
      return json::Array{"constant", *integer};
    if (APFloat real(0.0); matchPattern(value, m_ConstantFloat(&real)))
      return json::Array{"constant", real.convertToDouble()};

    Operation *op = value.getDefiningOp();
    std::string name = op->getName().stripDialect().str();
    if (auto dim = dyn_cast<DimOp>(op))
      return json::Array{name, write(dim.getSource()), dim.getAxis()};
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      name = stringifyEnum(compare.getPredicate());
    json::Array step{name};
    for (Value operand : op->getOperands())
      step.push_back(write(operand));
    return step;
  }

  const Signature &signature;
  DenseMap<Value, int64_t> numbers;
};
} // namespace

llvm::Expected<json::Value> Program::describeResults() const {
  Compilation compilation;
  if (llvm::Error error = compilation.parse(source).takeError())
    return error;
  if (llvm::Error error = compilation.runFront())
    return error;
  func::FuncOp function = compilation.getFunction();
  Operation *end = function.getBody().front().getTerminator();
  SizeAnalysis sizes(function);
  SizeMaterializer materializer(sizes);
  OpBuilder builder(end);

  StepWriter writer(signature);
  json::Array results;
  for (auto [index, result] : llvm::enumerate(signature.results)) {
    if (result.alias)
      continue;
    json::Array shape;
    if (result.isTensor)
      for (Expr size : sizes.getShape(end->getOperand(index)))
        shape.push_back(
            writer.write(materializer.get(builder, end->getLoc(), size)));
    auto order = function.getResultAttrOfType<DenseI64ArrayAttr>(
        index, FuserDialect::kStrideOrder);
    results.push_back(json::Object{
        {"dtype", getName(result.type)},
        {"sizes", std::move(shape)},
        {"order", order ? json::Array(order.asArrayRef()) : json::Array()}});
  }
  return json::Object{{"steps", std::move(writer.steps)},
                      {"results", std::move(results)}};
}
