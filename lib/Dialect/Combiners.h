// What the ops that take a built-in combiner or a region for one share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_DIALECT_COMBINERS_H
#define FUSER_LIB_DIALECT_COMBINERS_H

#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/OpImplementation.h"

namespace mlir::fuser {

/// Parses the keyword of a built-in combiner, which may be missing.
ParseResult parseCombiner(OpAsmParser &parser, CombinerAttr &kind);
void printCombiner(OpAsmPrinter &printer, Operation *op, CombinerAttr kind);

/// The op must have either `kind`, or a region and `identities`, for tuples of
/// the element types of `states`.
LogicalResult verifyCombiner(Operation *op, CombinerAttr kind, bool hasRegion,
                             ArrayAttr identities, TypeRange states);
/// The region must take two such tuples, and yield one.
LogicalResult verifyCombinerBody(Operation *op, Region &body, TypeRange states);

/// A scan's built-in combiner takes one state, and has its own identity.
template <typename Op>
LogicalResult verifyScanCombiner(Op op, TypeRange states) {
  if (op.getKind() && (states.size() != 1 || op.getIdentities()))
    return op.emitOpError(
        "takes one input and no identity with a built-in combiner");
  if (op.getCombiner().size() > 1)
    return op.emitOpError("takes at most one combiner");
  if (failed(verifyCombiner(op, op.getKindAttr(), !op.getCombiner().empty(),
                            op.getIdentitiesAttr(), states)))
    return failure();
  return op.getKind() ? success()
                      : verifyCombinerBody(op, op.getCombiner()[0], states);
}

/// A scan has either a kind or identities, so its bytecode has one attribute
/// for both.
template <typename Properties>
void writeScanCombiner(DialectBytecodeWriter &writer, const Properties &scan) {
  writer.writeAttribute(scan.kind ? Attribute(scan.kind)
                                  : Attribute(scan.identities));
}

template <typename Properties>
LogicalResult readScanCombiner(DialectBytecodeReader &reader,
                               Properties &scan) {
  Attribute either;
  if (failed(reader.readAttribute(either)))
    return failure();
  scan.kind = dyn_cast<CombinerAttr>(either);
  scan.identities = dyn_cast<ArrayAttr>(either);
  return success();
}

} // namespace mlir::fuser

#endif // FUSER_LIB_DIALECT_COMBINERS_H
