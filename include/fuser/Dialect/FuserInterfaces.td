// What analyses and lowerings know about a tensor op.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERINTERFACES_TD
#define FUSER_DIALECT_FUSERINTERFACES_TD

include "fuser/Dialect/FuserBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Fuser_TensorOpInterface : OpInterface<"TensorOpInterface"> {
  let cppNamespace = "::mlir::fuser";
  let description = [{
    An op runs over a *domain*: its results' axes, and the axes that it
    reduces. This interface says how each operand's axes relate to the domain.
    Size analysis, segmentation and indexing read it, and hold no list of ops.
  }];
  let methods = [
    InterfaceMethod<"The role of each axis of the domain.",
      "::llvm::SmallVector<IterKind>", "getIterKinds", (ins), "", [{
        auto type = ::llvm::cast<ShapedType>($_op->getResult(0).getType());
        return ::llvm::SmallVector<IterKind>(type.getRank(),
                                             IterKind::Iteration);
      }]>,
    InterfaceMethod<[{
        For each axis of a tensor operand, the domain axis that has the same
        extent and the same index, or `kNoAxis`.
      }],
      "::llvm::SmallVector<int64_t>", "getAxisMap",
      (ins "unsigned":$operand, "const Sizes &":$sizes), "", [{
        return detail::getIdentityMap($_op->getOperand(operand));
      }]>,
    InterfaceMethod<"The extent of each axis of the domain.",
      "::llvm::SmallVector<Expr>", "getDomain", (ins "const Sizes &":$sizes),
      "", [{ return detail::getMappedDomain($_op, sizes); }]>,
    InterfaceMethod<[{
        The element of a tensor operand that the point `index` of the domain
        reads. By default an axis outside the axis map is read at 0.
      }],
      "Access", "getAccess",
      (ins "unsigned":$operand, "::llvm::ArrayRef<Expr>":$index,
           "const Sizes &":$sizes), "", [{
        return detail::getMappedAccess($_op, operand, index, sizes);
      }]>,
    InterfaceMethod<[{
        States what must hold of the run-time sizes, beyond the equalities in
        the axis maps.
      }],
      "void", "addSizeChecks", (ins "SizeChecker &":$checker), "", "return;">,
    InterfaceMethod<[{
        Builds the results' elements at one point, for an op that has only
        iteration axes. By default they are those of the first operand.
      }],
      "::llvm::SmallVector<::mlir::Value>", "buildElements",
      (ins "ElementBuilder &":$builder), "", [{
        return {builder.read(0)};
      }]>
  ];
}

def Fuser_ReductionOpInterface
    : OpInterface<"ReductionOpInterface", [Fuser_TensorOpInterface]> {
  let cppNamespace = "::mlir::fuser";
  let description = [{
    A reduction is a tuple of states, an identity, an update and a combine.
    Result `i` is the final value of state `i`. A state or an element may be a
    scalar or a vector of independent lanes.
  }];
  let methods = [
    InterfaceMethod<[{
        The states of an empty reduction. A state that counts elements has
        `countType`, which is wide enough for the kernel's indices.
      }],
      "::llvm::SmallVector<::mlir::TypedAttr>", "getIdentity",
      (ins "::mlir::IntegerType":$countType)>,
    InterfaceMethod<"The states of a few elements that one thread holds.",
      "::llvm::SmallVector<::mlir::Value>", "buildStates",
      (ins "LaneBuilder &":$builder, "::llvm::ArrayRef<Item>":$items,
           "::mlir::IntegerType":$countType)>,
    InterfaceMethod<"Combines two tuples of states.",
      "::llvm::SmallVector<::mlir::Value>", "buildCombine",
      (ins "LaneBuilder &":$builder, "::mlir::ValueRange":$lhs,
           "::mlir::ValueRange":$rhs)>,
    InterfaceMethod<[{
        Combines the states of all the threads in a team, by a few plain sums
        and extremes over it. Gives nothing if `buildCombine` is as cheap.
      }],
      "::llvm::SmallVector<::mlir::Value>", "buildMeeting",
      (ins "LaneBuilder &":$builder, "::mlir::ValueRange":$states,
           "OverTeam":$overTeam), "", "return {};">,
    InterfaceMethod<"Creates the op that merges tensors of partial states.",
      "::mlir::Operation *", "createMerge",
      (ins "::mlir::OpBuilder &":$builder, "::mlir::ValueRange":$partials,
           "::llvm::ArrayRef<int64_t>":$axes)>
  ];
}

// The result is the first operand's elements, rearranged.
def Fuser_View : NativeOpTrait<"View"> { let cppNamespace = "::mlir::fuser"; }

class Fuser_TensorOp<string mnemonic, list<string> methods,
                     list<Trait> traits = []>
    : Fuser_Op<mnemonic, traits # [Pure,
        DeclareOpInterfaceMethods<Fuser_TensorOpInterface, methods>]> {
  let hasVerifier = 1;
}

#endif // FUSER_DIALECT_FUSERINTERFACES_TD
