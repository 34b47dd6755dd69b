// Views of a schedule, for people.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_PRINT_H
#define FUSER_SCHEDULE_PRINT_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

/// One tensor of a kernel in nvFuser's notation, such as
/// `T2_l_float[iblockIdx.x4{i0}, rS6{ceilDiv(i1, 128)}, rthreadIdx.x7{128}]
/// ca_pos( 1 )`.
std::string printTensor(Value tensor, const SizeAnalysis &sizes);
/// Each kernel's ops in that notation, and each stage's transforms.
std::string printSchedule(const SizeAnalysis &sizes);

/// In Graphviz, how a tensor's loops derive from its axes.
std::string drawDerivation(Value tensor, const SizeAnalysis &sizes);
/// In Graphviz, the function's tensors, grouped by kernel.
std::string drawFusion(const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_SCHEDULE_PRINT_H
