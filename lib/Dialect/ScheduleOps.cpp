// Kernels, stages and the transforms of iter domains.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserScheduleOps.h"

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

static ParseResult
parseFactor(OpAsmParser &parser,
            std::optional<OpAsmParser::UnresolvedOperand> &factor,
            IntegerAttr &staticFactor) {
  OpAsmParser::UnresolvedOperand operand;
  if (OptionalParseResult parsed = parser.parseOptionalOperand(operand);
      parsed.has_value()) {
    factor = operand;
    return *parsed;
  }
  return parser.parseAttribute(staticFactor, parser.getBuilder().getI64Type());
}

static void printFactor(OpAsmPrinter &printer, Operation * /*op*/, Value factor,
                        IntegerAttr staticFactor) {
  if (factor)
    printer << factor;
  else
    printer << staticFactor.getInt();
}

/// The type is left out where it is the plain `!fuser.iter`.
static ParseResult parseIterType(OpAsmParser &parser, Type &type) {
  type = IterType::get(parser.getContext(), IterKind::Iteration);
  return succeeded(parser.parseOptionalColon()) ? parser.parseType(type)
                                                : ParseResult::success();
}

static void printIterType(OpAsmPrinter &printer, Operation * /*op*/,
                          Type type) {
  if (cast<IterType>(type).getKind() != IterKind::Iteration)
    printer << " : " << type;
}

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserScheduleOps.cpp.inc"

void FuserDialect::registerScheduleOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserScheduleOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// KernelOp
//===----------------------------------------------------------------------===//

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> arguments;
  auto parseBinding = [&] {
    OpAsmParser::Argument &argument = arguments.emplace_back();
    OpAsmParser::UnresolvedOperand input;
    return failure(parser.parseArgument(argument) || parser.parseEqual() ||
                   parser.parseOperand(input) ||
                   parser.parseColonType(argument.type) ||
                   parser.resolveOperand(input, argument.type, state.operands));
  };
  return failure(
      parser.parseAttribute(state.getOrAddProperties<Properties>().name) ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren,
                                     parseBinding) ||
      parser.parseOptionalArrowTypeList(state.types) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.parseRegion(*state.addRegion(), arguments));
}

void KernelOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getNameAttr() << '(';
  llvm::interleaveComma(getBody().getArguments(), printer, [&](auto argument) {
    printer << argument << " = " << getInputs()[argument.getArgNumber()]
            << " : " << argument.getType();
  });
  printer << ')';
  printer.printOptionalArrowTypeList(getResultTypes());
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {"name"});
  printer << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

LogicalResult KernelOp::verifyRegions() {
  // Version 1 wrote a scheduler's parameters as a string.
  if (Attribute chosen = (*this)->getDiscardableAttr("heuristics");
      chosen && !isa<HeuristicsAttr, StringAttr>(chosen))
    return emitOpError("needs a #fuser.heuristics, but has ") << chosen;
  Block &body = getBody().front();
  if (TypeRange(body.getArgumentTypes()) != TypeRange(getInputs()))
    return emitOpError("needs one block argument of each input's type");
  auto yield = dyn_cast<YieldOp>(body.getTerminator());
  if (!yield || TypeRange(yield.getValues()) != TypeRange(getOutputs()))
    return emitOpError("must yield one value of each result's type");
  for (Value value : yield.getValues())
    if (!value.getDefiningOp<StageOp>())
      return yield.emitOpError("may yield only the results of stages");
  for (Operation &op : body.without_terminator()) {
    bool isScalar =
        isa<DimOp>(op) ||
        (op.getNumRegions() == 0 && isPure(&op) &&
         llvm::none_of(op.getOperandTypes(), llvm::IsaPred<ShapedType>) &&
         llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>));
    if (!isa<StageOp>(op) && !isScalar && !op.hasTrait<OpTrait::Elementwise>())
      return op.emitOpError(
          "must be in a 'fuser.stage', or outside the kernel");
    if (!isa<StageOp>(op) &&
        llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>))
      return op.emitOpError("on tensors must be a 'fuser.map' in a stage");
  }
  return success();
}

//===----------------------------------------------------------------------===//
// StageOp
//===----------------------------------------------------------------------===//

TensorOpInterface StageOp::getOp() {
  return cast<TensorOpInterface>(getBody().front().front());
}

LoopsOp StageOp::getLoops() {
  return getDomain().empty() ? nullptr
                             : cast<LoopsOp>(getDomain().front().back());
}

LoopsOp StageOp::getOrCreateLoops() {
  if (LoopsOp loops = getLoops())
    return loops;
  OpBuilder builder(getContext());
  Block *block = builder.createBlock(&getDomain());
  for (IterKind kind : getOp().getIterKinds())
    block->addArgument(IterType::get(getContext(), kind), getLoc());
  auto loops = LoopsOp::create(builder, getLoc(), ValueRange(),
                               builder.getArrayAttr({}));
  loops.setLoops(block->getArguments(),
                 SmallVector(block->getNumArguments(), ParallelType::Serial));
  return loops;
}

SmallVector<PartialOp> StageOp::getPartials() {
  return llvm::to_vector(getDomain().getOps<PartialOp>());
}

SmallVector<Type> StageOp::inferResultTypes() {
  size_t partials = getPartials().size();
  return llvm::map_to_vector(
      getBody().front().front().getResults(), [&](Value result) -> Type {
        SmallVector<int64_t> shape(getStaticShape(result));
        shape.append(partials, ShapedType::kDynamic);
        return RankedTensorType::get(shape, getElementTypeOrSelf(result));
      });
}

StageOp StageOp::wrap(OpBuilder &builder, Operation *op, StringRef name) {
  auto stage = StageOp::create(builder, op->getLoc(), op->getResultTypes(),
                               name, MemoryTypeAttr(), 0, IntegerAttr());
  Block &body = stage.getBody().emplaceBlock();
  op->moveBefore(&body, body.end());
  auto inner = OpBuilder::atBlockEnd(&body);
  YieldOp::create(inner, op->getLoc(), op->getResults());
  return stage;
}

void StageOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  if (getNumResults() > 0)
    setName(getResult(0), getName());
}

ParseResult StageOp::parse(OpAsmParser &parser, OperationState &state) {
  auto &properties = state.getOrAddProperties<Properties>();
  Builder &builder = parser.getBuilder();
  Region &body = *state.addRegion();
  Region &domain = *state.addRegion();
  if (parser.parseAttribute(properties.name))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("memory")) &&
      (parser.parseLParen() ||
       parser.parseCustomAttributeWithFallback(properties.memory) ||
       parser.parseRParen()))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("inline_at")) &&
      (parser.parseLParen() ||
       parser.parseAttribute(properties.inline_at, builder.getI64Type()) ||
       parser.parseRParen()))
    return failure();
  SMLoc bodyLoc = parser.getCurrentLocation();
  if (parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.parseRegion(body))
    return failure();
  if (!body.hasOneBlock() || !llvm::hasSingleElement(body.front()) ||
      !llvm::all_of(body.front().front().getResultTypes(),
                    llvm::IsaPred<RankedTensorType>))
    return parser.emitError(bodyLoc, "a stage holds exactly one op on tensors");
  ValueRange results = body.front().front().getResults();
  // The region has no op yet, and so no context.
  OpBuilder inner(parser.getContext());
  inner.setInsertionPointToEnd(&body.front());
  YieldOp::create(inner, state.location, results);

  SmallVector<OpAsmParser::Argument> roots;
  if (succeeded(parser.parseOptionalKeyword("domain")) &&
      (parser.parseArgumentList(roots, AsmParser::Delimiter::Paren,
                                /*allowType=*/true) ||
       parser.parseRegion(domain, roots)))
    return failure();
  for (Value result : results) {
    SmallVector<int64_t> shape(getStaticShape(result));
    shape.append(llvm::range_size(domain.getOps<PartialOp>()),
                 ShapedType::kDynamic);
    state.addTypes(RankedTensorType::get(shape, getElementTypeOrSelf(result)));
  }
  return success();
}

void StageOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getNameAttr();
  if (std::optional<MemoryType> memory = getMemory())
    printer << " memory(" << stringifyMemoryType(*memory) << ')';
  if (getInlineAt() > 0)
    printer << " inline_at(" << getInlineAt() << ')';
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(),
                                           {"name", "memory", "inline_at"});
  printer << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false,
                      /*printBlockTerminators=*/false);
  if (getDomain().empty())
    return;
  printer << " domain(";
  llvm::interleaveComma(getDomain().getArguments(), printer,
                        [&](auto root) { printer.printRegionArgument(root); });
  printer << ") ";
  printer.printRegion(getDomain(), /*printEntryBlockArgs=*/false);
}

/// Each iter domain must be consumed once, so that the loops cover each point
/// of the op's domain once.
static LogicalResult verifyDerivation(StageOp stage) {
  Block &block = stage.getDomain().front();
  auto roots =
      llvm::map_to_vector(stage.getOp().getIterKinds(), [&](auto kind) {
        return Type(IterType::get(stage.getContext(), kind));
      });
  if (TypeRange(block.getArgumentTypes()) != TypeRange(roots))
    return stage.emitOpError("needs a domain of (") << roots << ")";

  SmallVector<Value> iters(block.getArguments());
  for (Operation &op : block) {
    if (!isa<SplitOp, MergeOp, AlignOp, PartialOp, LoopsOp>(op))
      return op.emitOpError("is not a transform of iter domains");
    llvm::append_range(iters, op.getResults());
  }
  for (Value iter : iters) {
    auto consumed = llvm::count_if(iter.getUses(), [](OpOperand &use) {
      auto align = dyn_cast<AlignOp>(use.getOwner());
      return !align || &use != &align.getRowMutable();
    });
    if (consumed != 1)
      return emitError(iter.getLoc(), "an iter domain of ")
             << stage.getName() << " is used " << consumed
             << " times; each must be split, merged or looped over once";
  }
  return success();
}

LogicalResult StageOp::verifyRegions() {
  Block &body = getBody().front();
  auto yield = dyn_cast<YieldOp>(body.getTerminator());
  if (body.getNumArguments() > 0 || body.getOperations().size() != 2 ||
      !isa<TensorOpInterface>(body.front()) || !yield ||
      !llvm::equal(yield.getValues(), body.front().getResults()))
    return emitOpError("must hold exactly one fuser op on tensors");
  if (TypeRange(inferResultTypes()) != TypeRange(getOutputs()))
    return emitOpError("must have the types (") << inferResultTypes() << ")";
  if (!getDomain().empty() && failed(verifyDerivation(*this)))
    return failure();
  size_t loops = getDomain().empty() ? getOp().getIterKinds().size()
                                     : getLoops().getIters().size();
  if (getInlineAt() > loops)
    return emitOpError("is inlined at position ")
           << static_cast<int64_t>(getInlineAt()) << ", but has " << loops
           << " loops";
  return success();
}

//===----------------------------------------------------------------------===//
// Iter domains
//===----------------------------------------------------------------------===//

LogicalResult SplitOp::verify() {
  if (!getFactor() == !getStaticFactorAttr())
    return emitOpError("needs either a constant or a run-time factor");
  if (!getFactor() && getStaticFactorAttr().getInt() < 1)
    return emitOpError("needs a positive factor, not ")
           << getStaticFactorAttr().getInt();
  return success();
}

LogicalResult AlignOp::verify() {
  if (getIterKind(getRow()) != IterKind::Iteration || getRow() == getSource())
    return emitOpError("needs another iteration axis for its row");
  for (Operation *user : getRow().getUsers()) {
    auto align = dyn_cast<AlignOp>(user);
    if ((!align || align.getSource() == getRow()) &&
        user->getBlock() == (*this)->getBlock() && user->isBeforeInBlock(*this))
      return emitOpError("must come before its row is transformed");
  }
  return success();
}

LogicalResult PartialOp::verify() {
  if (getIterKind(getSource()) != IterKind::Reduction ||
      getIterKind(getResult()) != IterKind::Iteration)
    return emitOpError("turns a reduction axis into an iteration axis");
  return success();
}

SmallVector<ParallelType> LoopsOp::getParallelTypes() {
  return fuser::getParallelTypes(getParallel());
}

void LoopsOp::setLoops(ValueRange iters, ArrayRef<ParallelType> types) {
  (*this)->setOperands(iters);
  setParallelAttr(getParallelTypesAttr(getContext(), types));
}

LogicalResult LoopsOp::verify() {
  if (getIters().size() != getParallel().size())
    return emitOpError("needs one parallel type for each loop");
  return success();
}

/// A loop is `%iter: type`, with `reduction` or `ordered` before the type where
/// the iter domain is of that kind.
ParseResult LoopsOp::parse(OpAsmParser &parser, OperationState &state) {
  MLIRContext *context = parser.getContext();
  SmallVector<Attribute> types;
  auto parseLoop = [&]() -> ParseResult {
    OpAsmParser::UnresolvedOperand iter;
    StringRef word;
    if (parser.parseOperand(iter) || parser.parseColon() ||
        parser.parseKeyword(&word))
      return failure();
    std::optional<IterKind> kind = symbolizeIterKind(word);
    if (kind && parser.parseKeyword(&word))
      return failure();
    std::optional<ParallelType> type = symbolizeParallelType(word);
    if (!type)
      return parser.emitError(iter.location, "unknown parallel type '")
             << word << "'";
    types.push_back(ParallelTypeAttr::get(context, *type));
    return parser.resolveOperand(
        iter, IterType::get(context, kind.value_or(IterKind::Iteration)),
        state.operands);
  };
  if (failed(parser.parseOptionalKeyword("none")) &&
      parser.parseCommaSeparatedList(parseLoop))
    return failure();
  state.getOrAddProperties<Properties>().parallel =
      ArrayAttr::get(context, types);
  return parser.parseOptionalAttrDict(state.attributes);
}

void LoopsOp::print(OpAsmPrinter &printer) {
  printer << (getIters().empty() ? " none" : " ");
  SmallVector<ParallelType> types = getParallelTypes();
  llvm::interleaveComma(llvm::seq(types.size()), printer, [&](size_t loop) {
    printer << getIters()[loop] << ": ";
    if (IterKind kind = getIterKind(getIters()[loop]);
        kind != IterKind::Iteration)
      printer << stringifyIterKind(kind) << ' ';
    printer << stringifyParallelType(types[loop]);
  });
  printer.printOptionalAttrDict((*this)->getAttrs(), {"parallel"});
}
