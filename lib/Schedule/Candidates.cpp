// The ways to schedule a kernel, and the choice among them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Candidates.h"

#include "Schedulers/Common.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "fuser/Dialect/FuserPieceOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// Sizes that are up to four times apart are priced alike, and share a plan.
static constexpr double kSizeRatio = 4;
/// A later candidate must be this much cheaper than an earlier one. The errors
/// of two prices for one kernel mostly cancel.
static constexpr double kGain = 0.95;

//===----------------------------------------------------------------------===//
// Proposals
//===----------------------------------------------------------------------===//

std::string Candidate::describe() const {
  std::string text = scheduler->getName().str();
  for (Heuristics::Parameter parameter : parameters)
    if (int64_t value = heuristics.*parameter; value != Heuristics().*parameter)
      text += (" " + Heuristics::getName(parameter) + "=" + Twine(value)).str();
  return text;
}

bool fuser::isIrregular(const Fusion &fusion) {
  return permutes(fusion) ||
         llvm::any_of(fusion.getNodes(), [](Operation *node) {
           TensorOpInterface op = Fusion::getOp(node);
           return isa<GatherOp>(op) ||
                  (getOrderedAxis(op) &&
                   op.getIterKinds().back() != IterKind::Ordered);
         });
}

bool fuser::isWorthPricing(const Fusion &fusion, Bucket &bucket) {
  const SizeAnalysis &sizes = fusion.sizes;
  // The model knows nothing of a search's rounds.
  if (sizes.getFunction()->hasAttr(FuserDialect::kGeneric) ||
      isBatchInvariant(sizes.getFunction()) || hasSearch(fusion))
    return false;
  llvm::SmallSetVector<Expr, 4> counts;
  for (Operation *node : fusion.getNodes())
    for (Value tensor : Fusion::getOp(node)->getOperands())
      if (isa<RankedTensorType>(tensor.getType()))
        counts.insert(sizes.getElementCount(tensor));
  bool isStatic =
      llvm::all_of(counts, [](Expr count) { return count.getConstant(); });
  // The model knows nothing of tensor cores.
  return (isStatic || isIrregular(fusion)) &&
         llvm::any_of(counts,
                      [&](Expr count) { return isLarge(count, bucket); }) &&
         !getProductScheduler().getObjection(fusion, bucket).empty();
}

/// The parameters of a pointwise kernel that only writes pieces. They rest on
/// no guard of its own sizes, or each of many pieces would double the variants.
static Heuristics getPieceHeuristics(KernelOp kernel, const Fusion &fusion) {
  // So much from each thread saturates HBM, in at most so many loads.
  constexpr int64_t kBytesPerThread = 32, kMaxLoads = 8;
  Bucket unguarded(fusion.sizes);
  Heuristics heuristics = getPointwiseScheduler().getHeuristics(
      fusion, unguarded, DeviceAttr::lookup(kernel));
  // Lanes that are stored one by one would each touch every sector.
  int64_t &lanes = heuristics.lanes;
  int64_t bytes = 0;
  for (Value piece : kernel.getResults()) {
    int64_t elementBytes = getElementBytes(piece.getType());
    lanes = std::min(lanes,
                     getStorage(piece, fusion.sizes).alignment / elementBytes);
    bytes += elementBytes;
  }
  heuristics.rows = 1;
  heuristics.unroll =
      std::clamp<int64_t>(kBytesPerThread / (lanes * bytes), 1, kMaxLoads);
  return heuristics;
}

static Proposal proposeFor(Schedule &schedule, KernelOp kernel) {
  Fusion fusion(kernel, schedule.getSizes());
  Bucket &bucket = schedule.getBucket();
  DeviceAttr device = DeviceAttr::lookup(kernel);
  bool writesPieces = llvm::all_of(kernel.getResults(), AssembleOp::ofPiece);
  Proposal proposal{kernel};
  bool isPriced = !writesPieces && isWorthPricing(fusion, bucket);
  for (const Scheduler *scheduler : getSchedulersFor(fusion)) {
    if (!scheduler->getObjection(fusion, bucket).empty())
      continue;
    auto &candidates = proposal.candidates;
    candidates.emplace_back(
        *scheduler, fusion,
        writesPieces && scheduler == &getPointwiseScheduler()
            ? getPieceHeuristics(kernel, fusion)
            : scheduler->getHeuristics(fusion, bucket, device));
    if (!isPriced)
      break;
    for (const Heuristics &heuristics :
         scheduler->getAlternatives(fusion, bucket, device)) {
      Candidate other = candidates.back();
      other.heuristics = heuristics;
      other.isAlternative = true;
      if (llvm::none_of(candidates, [&](const Candidate &known) {
            return known.describe() == other.describe();
          }))
        candidates.push_back(other);
    }
  }
  return proposal;
}

/// The axes of extent 1, which schedulers treat as if they were not there.
static size_t countUnitAxes(ArrayRef<KernelOp> kernels,
                            const SizeAnalysis &sizes) {
  size_t count = 0;
  for (KernelOp kernel : kernels)
    for (StageOp stage : kernel.getOps<StageOp>())
      count += llvm::count_if(stage.getOp().getDomain(sizes),
                              [](Expr extent) { return extent.is(1); });
  return count;
}

SmallVector<Proposal, 1> fuser::propose(Schedule &schedule,
                                        ArrayRef<KernelOp> kernels) {
  // Guards can change what a proposal was made for. They may pin an extent to
  // 1, or rewrite the factors of two products that were known to be equal.
  auto isStale = [&](const Proposal &proposal) {
    Fusion fusion(proposal.kernel, schedule.getSizes());
    return llvm::any_of(proposal.candidates, [&](const Candidate &candidate) {
      return !candidate.isAlternative &&
             !candidate.scheduler->getObjection(fusion, schedule.getBucket())
                  .empty();
    });
  };
  while (true) {
    auto proposals = llvm::map_to_vector<1>(
        kernels, [&](KernelOp kernel) { return proposeFor(schedule, kernel); });
    if (schedule.getBucket().getGuards().empty())
      return proposals;
    size_t before = countUnitAxes(kernels, schedule.getSizes());
    schedule.commitGuards();
    if (countUnitAxes(kernels, schedule.getSizes()) <= before &&
        llvm::none_of(proposals, isStale))
      return proposals;
  }
}

//===----------------------------------------------------------------------===//
// Trials
//===----------------------------------------------------------------------===//

/// Whether a schedule may rest on more than its scheduler checks: tiles or rows
/// that are matched through reshapes by their sizes, or sizes that are equal
/// only by a check.
static bool needsProof(const Fusion &fusion, const Scheduler &scheduler) {
  bool hasRows =
      fusion.has(IterKind::Reduction) || fusion.has(IterKind::Ordered);
  return &scheduler == &getTransposeScheduler() ||
         &scheduler == &getRecordScheduler() || hasSearch(fusion) ||
         llvm::any_of(fusion.getNodes(), [&](Operation *node) {
           Operation *op = Fusion::getOp(node);
           auto differs = [&](Value operand) {
             return isa<RankedTensorType>(operand.getType()) &&
                    fusion.sizes.getShape(operand) !=
                        fusion.sizes.getShape(op->getResult(0));
           };
           return (hasRows && isa<ReshapeOp>(op)) ||
                  (isa<MapOp>(op) && llvm::any_of(op->getOperands(), differs));
         });
}

/// Schedules a copy of the kernel, and shows it to `inspect` if it is legal.
static bool tryOut(Schedule &schedule, KernelOp kernel,
                   const Candidate &candidate,
                   function_ref<void(KernelOp, const LoopNest &)> inspect) {
  ScopedDiagnosticHandler silence(kernel.getContext(),
                                  [](Diagnostic &) { return success(); });
  return succeeded(schedule.tryOnCopy(kernel, [&](KernelOp copy) {
    if (failed(applyScheduler(schedule, copy, *candidate.scheduler,
                              candidate.heuristics)))
      return failure();
    std::unique_ptr<LoopNest> nest = LoopNest::build(copy, schedule.getSizes());
    // A candidate that does not fit the device is no rival to the others.
    // Parameters that a user chose get the lowering's diagnostic.
    Bucket unguarded(schedule.getSizes());
    if (!nest || (inspect && failed(nest->checkLimits(unguarded))))
      return failure();
    if (inspect)
      inspect(copy, *nest);
    return success();
  }));
}

bool fuser::isLegal(Schedule &schedule, KernelOp kernel,
                    const Candidate &candidate) {
  return !needsProof({kernel, schedule.getSizes()}, *candidate.scheduler) ||
         tryOut(schedule, kernel, candidate, nullptr);
}

static void price(Schedule &schedule, KernelOp kernel, Candidate &candidate) {
  std::optional<Price> price;
  SmallVector<Grain, 0> grains;
  tryOut(schedule, kernel, candidate, [&](KernelOp copy, const LoopNest &nest) {
    const SizeAnalysis &sizes = schedule.getSizes();
    TypicalSizes typical(sizes, schedule.getBucket(), kSizeRatio);
    Work work = Work::count(copy, nest, sizes, typical);
    price = CostModel(DeviceAttr::lookup(copy)).price(work);
    // Scheduling may have given the copy more sizes as inputs.
    for (Value input :
         copy.getBody().getArguments().take_front(kernel.getNumOperands()))
      grains.push_back(work.grains.lookup(input));
    for (Value result : copy.getResults())
      grains.push_back(work.grains.lookup(result));
  });
  candidate.price = price;
  candidate.grains = std::move(grains);
}

/// The schedulers' own parameters were tuned on GPUs, so the alternatives are
/// tried only where those are far from the floor.
static Candidate *findCheapest(Schedule &schedule, Proposal &proposal) {
  Candidate *best = nullptr;
  for (bool areAlternatives : {false, true}) {
    if (areAlternatives && best && best->price->isNearFloor())
      break;
    for (Candidate &candidate : proposal.candidates) {
      if (candidate.isAlternative != areAlternatives)
        continue;
      price(schedule, proposal.kernel, candidate);
      if (candidate.price && (!best || candidate.price->getTotal() <
                                           kGain * best->price->getTotal()))
        best = &candidate;
    }
  }
  return best;
}

Candidate *fuser::choose(Schedule &schedule, Proposal &proposal) {
  if (proposal.candidates.size() > 1)
    return findCheapest(schedule, proposal);
  for (Candidate &candidate : proposal.candidates)
    if (isLegal(schedule, proposal.kernel, candidate))
      return &candidate;
  return nullptr;
}

std::optional<Candidate> fuser::appraise(Schedule &schedule, KernelOp kernel) {
  Proposal proposal = std::move(propose(schedule, kernel).front());
  Candidate *best = findCheapest(schedule, proposal);
  return best ? std::optional(std::move(*best)) : std::nullopt;
}
