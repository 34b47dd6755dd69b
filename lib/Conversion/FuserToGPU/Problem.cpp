// Finds the structure of a kernel, and builds one kernel for many problems.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Problem.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fuser;

static std::array<Value, 3> getGrid(gpu::LaunchFuncOp launch) {
  return {launch.getGridSizeX(), launch.getGridSizeY(), launch.getGridSizeZ()};
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

/// Whether an op is about as quick with a register here as with a constant.
/// A division, a shift or a lane's number is not.
static bool takesAnyValue(OpOperand &use) {
  using namespace arith;
  if (auto loop = dyn_cast<scf::ForOp>(use.getOwner()))
    return &use == &loop.getUpperBoundMutable();
  return use.get().getType().isIntOrIndex() &&
         isa<AddIOp, SubIOp, MulIOp, CmpIOp, MinSIOp, MinUIOp, MaxSIOp, MaxUIOp,
             SelectOp, IndexCastOp, IndexCastUIOp>(use.getOwner());
}

/// Whether an op sees the grid in a way that a shared kernel does not imitate.
static bool seesWholeGrid(Operation *op) {
  using namespace NVVM;
  return isa<gpu::ClusterIdOp, gpu::ClusterDimOp, gpu::GlobalIdOp, BlockIdXOp,
             BlockIdYOp, BlockIdZOp, GridDimXOp, GridDimYOp, GridDimZOp,
             CallOpInterface>(op);
}

/// Whether an op may wait for all of a block's threads.
static bool seesWholeBlock(Operation *op) {
  return isa<gpu::BarrierOp, LLVM::InlineAsmOp>(op) ||
         (isa_and_present<NVVM::NVVMDialect>(op->getDialect()) &&
          !isa<NVVM::PrefetchOp>(op));
}

static int64_t getLoadedBytes(Operation *op) {
  auto load = dyn_cast<LLVM::LoadOp>(op);
  if (!load || load.getAddr().getType().getAddressSpace() !=
                   static_cast<unsigned>(NVVM::NVVMMemorySpace::Global))
    return 0;
  return static_cast<int64_t>(DataLayout().getTypeSize(load.getType()));
}

Problem::Problem(gpu::LaunchFuncOp launch, gpu::GPUFuncOp kernel)
    : launch(launch), kernel(kernel) {
  auto add = [&](auto uniqued) {
    structure.push_back(uniqued.getAsOpaquePointer());
  };
  auto addNumber = [&](uintptr_t number) {
    structure.push_back(llvm::bit_cast<const void *>(number));
  };
  DenseMap<Value, uintptr_t> numbers;
  auto define = [&](ValueRange values) {
    addNumber(values.size());
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      add(value.getType());
    }
  };
  auto addOperand = [&](OpOperand &use) {
    Attribute constant;
    if (!matchPattern(use.get(), m_Constant(&constant)))
      return addNumber(numbers.lookup(use.get()));
    if (!isa<IntegerAttr>(constant) || !takesAnyValue(use))
      return add(constant);
    add(use.get().getType());
    sizes.push_back(&use);
  };

  for (Value extent : getGrid(launch))
    addNumber(isOneInteger(extent));
  block = getConstantIntValues({launch.getBlockSizeX(), launch.getBlockSizeY(),
                                launch.getBlockSizeZ()})
              .value_or(SmallVector<int64_t>());
  llvm::for_each(block, addNumber);
  canShare = kernel.getNumWorkgroupAttributions() == 0 &&
             kernel.getNumPrivateAttributions() == 0 && !kernel.getArgAttrs();
  auto visit = [&](Operation *op, auto &self) -> void {
    for (Region &region : op->getRegions()) {
      canShare &= region.empty() || region.hasOneBlock();
      for (Block &block : region) {
        define(block.getArguments());
        for (Operation &inner : block) {
          if (matchPattern(&inner, m_Constant()))
            continue;
          canShare &= !seesWholeGrid(&inner);
          canPad &= !seesWholeBlock(&inner);
          loadedBytes += getLoadedBytes(&inner);
          ++numOps;
          add(inner.getName());
          add(inner.getAttrDictionary());
          addNumber(inner.getNumOperands());
          llvm::for_each(inner.getOpOperands(), addOperand);
          self(&inner, self);
          define(inner.getResults());
        }
      }
      add(op->getName());
    }
  };
  visit(kernel, visit);
}

//===----------------------------------------------------------------------===//
// The shared kernel
//===----------------------------------------------------------------------===//

namespace {

/// A constant, or a value of the host.
using Cell = OpFoldResult;

/// The problems of one structure, and their code.
struct Family {
  SmallVector<size_t> members;
  /// Takes an argument for each column in which the members differ.
  Block *head = nullptr;
};

class SharedKernelBuilder {
public:
  SharedKernelBuilder(ArrayRef<const Problem *> problems, gpu::GPUFuncOp kernel,
                      std::optional<int64_t> threads,
                      ImplicitLocOpBuilder &host)
      : problems(problems), kernel(kernel), threads(threads), host(host),
        b(ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(),
                                             kernel.addEntryBlock())),
        rows(problems.size()) {}

  /// Fills the kernel in, and returns the number of its blocks.
  Value build();

  /// The launch's operands.
  SmallVector<Value> operands;

private:
  Cell narrow(Value index) {
    return getAsOpFoldResult(
        host.createOrFold<arith::IndexCastOp>(host.getI32Type(), index));
  }
  Value read(Cell cell);
  Value getColumn(const Family &family, function_ref<Cell(size_t)> getCell);
  void buildCode(Family &family);
  void replaceCoordinates(const Family &family, Region &code);
  void replaceThreads(const Problem &problem, Region &code);
  void buildSearch(size_t begin, size_t end);

  ArrayRef<const Problem *> problems;
  gpu::GPUFuncOp kernel;
  /// Set if the problems' blocks differ, and the shared block is one row.
  std::optional<int64_t> threads;
  ImplicitLocOpBuilder &host;
  ImplicitLocOpBuilder b;
  /// The block's number in the shared grid, and each problem's first.
  Value block;
  SmallVector<Cell> starts;
  /// For each problem, where its code starts and the arguments for that.
  SmallVector<std::pair<Block *, SmallVector<Cell>>> rows;
  DenseMap<Value, Value> parameters;
};

} // namespace

Value SharedKernelBuilder::read(Cell cell) {
  auto value = dyn_cast<Value>(cell);
  if (!value)
    return arith::ConstantOp::create(b, cast<TypedAttr>(cast<Attribute>(cell)));
  // Each launch took a buffer's address anew.
  auto address = value.getDefiningOp<AddressOp>();
  Value &parameter = parameters[address ? address.getSource() : value];
  if (parameter && parameter.getType() == value.getType())
    return parameter;
  operands.push_back(value);
  return parameter =
             kernel.front().addArgument(value.getType(), kernel.getLoc());
}

/// What a family's code sees of a cell that each member has.
Value SharedKernelBuilder::getColumn(const Family &family,
                                     function_ref<Cell(size_t)> getCell) {
  auto cells = llvm::map_to_vector(family.members, getCell);
  if (llvm::all_equal(cells))
    return read(cells.front());
  for (BlockArgument column : family.head->getArguments())
    if (llvm::equal(family.members, cells, [&](size_t member, Cell cell) {
          return rows[member].second[column.getArgNumber()] == cell;
        }))
      return column;
  for (auto [member, cell] : llvm::zip_equal(family.members, cells))
    rows[member].second.push_back(cell);
  auto value = dyn_cast<Value>(cells.front());
  return family.head->addArgument(
      value ? value.getType()
            : cast<TypedAttr>(cast<Attribute>(cells.front())).getType(),
      kernel.getLoc());
}

/// A problem's blocks follow each other with x fastest, so clusters stay whole.
void SharedKernelBuilder::replaceCoordinates(const Family &family,
                                             Region &code) {
  auto getExtent = [&](unsigned axis) {
    return getColumn(family, [&](size_t member) {
      return narrow(getGrid(problems[member]->launch)[axis]);
    });
  };
  auto widen = [&](Value number) -> Value {
    return arith::IndexCastUIOp::create(b, b.getIndexType(), number);
  };
  std::array<Value, 3> grid = getGrid(problems[family.members[0]]->launch), ids;
  Value rest = arith::SubIOp::create(
      b, block, getColumn(family, [&](size_t n) { return starts[n]; }));
  for (unsigned axis : llvm::seq(3U)) {
    if (isOneInteger(grid[axis])) {
      ids[axis] = arith::ConstantIndexOp::create(b, 0);
    } else if (llvm::all_of(llvm::drop_begin(grid, axis + 1), isOneInteger)) {
      ids[axis] = widen(rest);
    } else {
      Value extent = getExtent(axis);
      ids[axis] = widen(arith::RemUIOp::create(b, rest, extent));
      rest = arith::DivUIOp::create(b, rest, extent);
    }
  }
  code.walk([&](Operation *op) {
    Value own;
    if (auto id = dyn_cast<gpu::BlockIdOp>(op))
      own = ids[static_cast<unsigned>(id.getDimension())];
    else if (auto size = dyn_cast<gpu::GridDimOp>(op))
      own = widen(getExtent(static_cast<unsigned>(size.getDimension())));
    if (own) {
      op->replaceAllUsesWith(ValueRange(own));
      op->erase();
    }
  });
}

/// The first threads of the row make up the problem's block, with x fastest, so
/// its warps stay whole. The others return.
void SharedKernelBuilder::replaceThreads(const Problem &problem, Region &code) {
  auto getIndex = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x), rest = thread;
  SmallVector<Value, 3> ids;
  for (int64_t extent : problem.block) {
    ids.push_back(arith::RemUIOp::create(b, rest, getIndex(extent)));
    rest = arith::DivUIOp::create(b, rest, getIndex(extent));
  }
  code.walk([&](gpu::ThreadIdOp id) {
    id.replaceAllUsesWith(ids[static_cast<unsigned>(id.getDimension())]);
    id.erase();
  });
  if (problem.countThreads() == threads)
    return;
  Value isInside = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, thread,
                                         getIndex(problem.countThreads()));
  Block *test = b.getInsertionBlock();
  Block *leave = b.createBlock(&kernel.getBody(), kernel.getBody().end());
  gpu::ReturnOp::create(b);
  Block *stay = b.createBlock(leave);
  b.setInsertionPointToEnd(test);
  cf::CondBranchOp::create(b, isInside, stay, leave);
  b.setInsertionPointToEnd(stay);
}

void SharedKernelBuilder::buildCode(Family &family) {
  OpBuilder::InsertionGuard guard(b);
  family.head = b.createBlock(&kernel.getBody(), kernel.getBody().end());
  for (size_t member : family.members)
    rows[member].first = family.head;

  const Problem &model = *problems[family.members.front()];
  IRMapping copies;
  for (BlockArgument parameter : gpu::GPUFuncOp(model.kernel).getArguments())
    copies.map(parameter, getColumn(family, [&](size_t member) -> Cell {
                 gpu::LaunchFuncOp launch = problems[member]->launch;
                 return launch.getKernelOperand(parameter.getArgNumber());
               }));
  Region code;
  model.kernel->getRegion(0).cloneInto(&code, copies);
  for (auto [number, use] : llvm::enumerate(model.sizes))
    copies.lookup(use->getOwner())
        ->setOperand(use->getOperandNumber(),
                     getColumn(family, [&, number = number](size_t member) {
                       return getAsOpFoldResult(
                           problems[member]->sizes[number]->get());
                     }));
  replaceCoordinates(family, code);
  if (threads)
    replaceThreads(model, code);

  // LLVM turns an array into registers only if it is made at the very top.
  for (auto array :
       llvm::make_early_inc_range(code.front().getOps<LLVM::AllocaOp>())) {
    if (!matchPattern(array.getArraySize(), m_Constant()))
      continue;
    array->moveBefore(&kernel.front().front());
    array.getArraySizeMutable().set(
        OpBuilder(array)
            .clone(*array.getArraySize().getDefiningOp())
            ->getResult(0));
  }
  Block *last = b.getInsertionBlock();
  last->getOperations().splice(last->end(), code.front().getOperations());
}

void SharedKernelBuilder::buildSearch(size_t begin, size_t end) {
  if (begin + 1 == end) {
    auto &[code, cells] = rows[begin];
    cf::BranchOp::create(b, code, llvm::map_to_vector(cells, [&](Cell cell) {
                           return read(cell);
                         }));
    return;
  }
  // A problem with no blocks starts where the next does, and is never found.
  size_t middle = (begin + end) / 2;
  Value isBefore = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, block,
                                         read(starts[middle]));
  Block *node = b.getInsertionBlock();
  auto buildHalf = [&](size_t from, size_t to) {
    Block *half = b.createBlock(rows.front().first);
    buildSearch(from, to);
    return half;
  };
  Block *before = buildHalf(begin, middle), *after = buildHalf(middle, end);
  b.setInsertionPointToEnd(node);
  cf::CondBranchOp::create(b, isBefore, before, after);
}

Value SharedKernelBuilder::build() {
  Value total = arith::ConstantIndexOp::create(host, 0);
  llvm::MapVector<ArrayRef<const void *>, Family> families;
  for (auto [number, problem] : llvm::enumerate(problems)) {
    families[problem->structure].members.push_back(number);
    starts.push_back(narrow(total));
    auto [x, y, z] = getGrid(problem->launch);
    total = host.createOrFold<arith::AddIOp>(
        total, host.createOrFold<arith::MulIOp>(
                   host.createOrFold<arith::MulIOp>(x, y), z));
  }
  block = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x));
  for (Family &family : families.values())
    buildCode(family);
  buildSearch(0, problems.size());
  kernel.setType(b.getFunctionType(ValueRange(operands).getTypes(), {}));
  return total;
}

void fuser::shareLaunch(ArrayRef<const Problem *> problems,
                        SymbolTable &kernels) {
  gpu::GPUFuncOp model = problems.front()->kernel;
  gpu::LaunchFuncOp first = problems.front()->launch;
  ImplicitLocOpBuilder host(first.getLoc(), problems.back()->launch);
  gpu::GPUFuncOp kernel = model.cloneWithoutRegions();
  kernel.setName((model.getName() + "_x" + Twine(problems.size())).str());
  kernel.setType(host.getFunctionType({}, {}));
  kernel->removeAttr(FuserDialect::kParams);
  kernels.insert(kernel);
  std::optional<int64_t> threads;
  gpu::KernelDim3 block = first.getBlockSizeOperandValues();
  Value one = arith::ConstantIndexOp::create(host, 1);
  if (!llvm::all_equal(
          llvm::map_range(problems, std::mem_fn(&Problem::block)))) {
    for (const Problem *problem : problems)
      threads = std::max(threads.value_or(0), problem->countThreads());
    int64_t row = threads.value_or(1);
    block = {arith::ConstantIndexOp::create(host, row), one, one};
    kernel.setKnownBlockSize(ArrayRef<int32_t>{int32_t(row), 1, 1});
    kernel->removeAttr(FuserDialect::kMinBlocks);
  }
  SharedKernelBuilder builder(problems, kernel, threads, host);
  Value blocks = builder.build();

  int64_t bytes = 0;
  for (const Problem *problem : problems)
    if (Value size =
            gpu::LaunchFuncOp(problem->launch).getDynamicSharedMemorySize())
      bytes = std::max(bytes, *getConstantIntValue(size));
  auto launch = gpu::LaunchFuncOp::create(
      host, kernel, gpu::KernelDim3{blocks, one, one}, block,
      bytes ? arith::ConstantIntOp::create(host, bytes, 32) : Value(),
      builder.operands, /*asyncTokenType=*/nullptr, ValueRange(),
      first.hasClusterSize()
          ? std::optional(first.getClusterSizeOperandValues())
          : std::nullopt);
  launch->setDiscardableAttrs(first->getDiscardableAttrDictionary());
  for (const Problem *problem : problems)
    problem->launch->erase();
}
