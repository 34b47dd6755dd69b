// The fuser dialect, with its types and attributes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERBASE_TD
#define FUSER_DIALECT_FUSERBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Fuser_Dialect : Dialect {
  let name = "fuser";
  let cppNamespace = "::mlir::fuser";
  let summary = "Memory-bound tensor programs and their GPU schedules";
  let description = [{
    Tensors are builtin ranked tensors. Nothing broadcasts implicitly. These
    attributes carry what the heuristics and the caller need:

    | attribute | on | meaning |
    | --- | --- | --- |
    | `fuser.device` | module | the GPU to compile for |
    | `fuser.generic` | function | assume nothing: make no guards |
    | `fuser.precise` | function | use no coarse maths, unless an op's own flags ask for it |
    | `fuser.asserts` | function | an index out of range is an assertion on the device, not a flag |
    | `fuser.heuristics` | function | parameters that replace the schedulers' own |
    | `fuser.example` | argument | a typical value: `#fuser.example` or an integer |
    | `fuser.name` | argument | its name in messages |
    | `fuser.unsigned` | argument, result | its integers are unsigned |
    | `fuser.stride_order` | result | its axes, from the largest stride to the smallest |
    | `fuser.alias` | result | the argument that it overwrites |
    | `fuser.variants` | function | for export, further lists of examples to tune for |

    The passes leave these for one another:

    | attribute | on | meaning |
    | --- | --- | --- |
    | `fuser.coarse` | reduction | it may use coarse maths |
    | `fuser.piece` | copy, view | its number among the pieces of one tensor |
    | `fuser.fallback` | function | the function to call where its guards fail |
    | `fuser.report` | host function | a `#fuser.report` for each of its kernels |
    | `fuser.name` | launch | its kernel's name |
    | `fuser.cooperative` | launch | all of its blocks must be resident together |
    | `fuser.min_blocks` | launch, kernel | so many blocks must fit one multiprocessor |
    | `fuser.max_threads` | launch | a bound on a block size that is not constant |
    | `fuser.params` | kernel | the names of its parameters |
    | `fuser.shared` | kernel | a `#fuser.shared_buffer` for each buffer in shared memory |

    The verifier refuses any other name, a value of another type, and an
    attribute on an op that it does not belong on.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kDevice = "fuser.device";
    static constexpr ::llvm::StringLiteral kExample = "fuser.example";
    static constexpr ::llvm::StringLiteral kGeneric = "fuser.generic";
    static constexpr ::llvm::StringLiteral kPrecise = "fuser.precise";
    static constexpr ::llvm::StringLiteral kAsserts = "fuser.asserts";
    static constexpr ::llvm::StringLiteral kCoarse = "fuser.coarse";
    static constexpr ::llvm::StringLiteral kName = "fuser.name";
    static constexpr ::llvm::StringLiteral kUnsigned = "fuser.unsigned";
    static constexpr ::llvm::StringLiteral kStrideOrder = "fuser.stride_order";
    static constexpr ::llvm::StringLiteral kAlias = "fuser.alias";
    static constexpr ::llvm::StringLiteral kReport = "fuser.report";
    static constexpr ::llvm::StringLiteral kCooperative = "fuser.cooperative";
    static constexpr ::llvm::StringLiteral kMinBlocks = "fuser.min_blocks";
    static constexpr ::llvm::StringLiteral kMaxThreads = "fuser.max_threads";
    static constexpr ::llvm::StringLiteral kParams = "fuser.params";
    static constexpr ::llvm::StringLiteral kShared = "fuser.shared";
    static constexpr ::llvm::StringLiteral kVariants = "fuser.variants";

  private:
    void registerTensorOps();
    void registerOrderOps();
    void registerIndexOps();
    void registerScheduleOps();
    void registerKernelOps();
    void registerRowOps();

  public:
  }];
}

class Fuser_Op<string mnemonic, list<Trait> traits = []>
    : Op<Fuser_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Enums
//===----------------------------------------------------------------------===//

class Fuser_Enum<string name, string summary, list<EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::fuser";
}

def Fuser_Relation : Fuser_Enum<"Relation", "a relation between two sizes", [
  I32EnumCase<"Equal", 0, "eq">,
  I32EnumCase<"AtMost", 1, "le">,
  I32EnumCase<"MultipleOf", 2, "multiple_of">]>;

def Fuser_Combiner : Fuser_Enum<"Combiner", "a built-in combiner", [
  I32EnumCase<"Add", 0, "add">,
  I32EnumCase<"Mul", 1, "mul">,
  I32EnumCase<"Max", 2, "max">,
  I32EnumCase<"Min", 3, "min">,
  I32EnumCase<"UMax", 4, "umax">,
  I32EnumCase<"UMin", 5, "umin">,
  I32EnumCase<"And", 6, "and">,
  I32EnumCase<"Or", 7, "or">]>;

def Fuser_Border : Fuser_Enum<"Border", "how a tensor goes on past its ends", [
  I32EnumCase<"Wrap", 0, "wrap">,
  I32EnumCase<"Edge", 1, "edge">,
  I32EnumCase<"Reflect", 2, "reflect">]>;

def Fuser_IterKind : Fuser_Enum<"IterKind", "the role of an axis", [
  I32EnumCase<"Iteration", 0, "iteration">,
  I32EnumCase<"Reduction", 1, "reduction">,
  I32EnumCase<"Ordered", 2, "ordered">]>;

def Fuser_ParallelType : Fuser_Enum<"ParallelType", "how a loop runs", [
  I32EnumCase<"BlockX", 0, "block_x">,
  I32EnumCase<"BlockY", 1, "block_y">,
  I32EnumCase<"BlockZ", 2, "block_z">,
  I32EnumCase<"Cluster", 3, "cluster">,
  I32EnumCase<"GridX", 4, "grid_x">,
  I32EnumCase<"GridY", 5, "grid_y">,
  I32EnumCase<"GridZ", 6, "grid_z">,
  I32EnumCase<"Serial", 7, "serial">,
  I32EnumCase<"Unroll", 8, "unroll">,
  I32EnumCase<"Unswitch", 9, "unswitch">,
  I32EnumCase<"Vectorize", 10, "vectorize">]>;

def Fuser_MemoryType : Fuser_Enum<"MemoryType", "where values are kept", [
  I32EnumCase<"Local", 0, "local">,
  I32EnumCase<"Shared", 1, "shared">,
  I32EnumCase<"Global", 2, "global">]>;

def Fuser_SortAlgorithm : Fuser_Enum<"SortAlgorithm", "a way to order a row", [
  I32EnumCase<"Network", 0, "network">,
  I32EnumCase<"Select", 1, "select">,
  I32EnumCase<"Radix", 2, "radix">]>;

class Fuser_EnumAttr<EnumInfo info, string name>
    : EnumAttr<Fuser_Dialect, info, name>;
def Fuser_RelationAttr : Fuser_EnumAttr<Fuser_Relation, "relation">;
def Fuser_CombinerAttr : Fuser_EnumAttr<Fuser_Combiner, "combiner">;
def Fuser_BorderAttr : Fuser_EnumAttr<Fuser_Border, "border">;
def Fuser_MemoryTypeAttr : Fuser_EnumAttr<Fuser_MemoryType, "memory">;
def Fuser_SortAlgorithmAttr : Fuser_EnumAttr<Fuser_SortAlgorithm, "algorithm">;
def Fuser_ParallelTypeAttr : Fuser_EnumAttr<Fuser_ParallelType, "parallel"> {
  let assemblyFormat = "`<` $value `>`";
}
def Fuser_ParallelTypeArrayAttr
    : TypedArrayAttrBase<Fuser_ParallelTypeAttr, "parallel types">;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Fuser_Attr<string name, string attrMnemonic>
    : AttrDef<Fuser_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

def Fuser_IntList : ArrayRefParameter<"int64_t"> {
  let parser = "::mlir::fuser::parseIntList($_parser)";
  let printer = "::mlir::fuser::printIntList($_printer, $_self)";
}

def Fuser_DeviceAttr : Fuser_Attr<"Device", "device"> {
  let summary = "What the heuristics know about the GPU";
  let parameters = (ins
    "int64_t":$capability,       // 90 for sm_90
    "int64_t":$multiprocessors,
    "int64_t":$shared_per_block, // bytes, after opting in
    "int64_t":$max_cluster,      // 1 on chips without clusters
    // The memory's peak in GB/s, and the L2 cache in bytes. Where one is 0,
    // that of the capability's flagship stands in.
    DefaultValuedParameter<"int64_t", "0">:$bandwidth,
    DefaultValuedParameter<"int64_t", "0">:$cache);
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The flagship card of a compute capability.
    static DeviceAttr getTypical(MLIRContext *context, int64_t capability);
    /// The device of the module around `op`, or an H100.
    static DeviceAttr lookup(Operation *op);
    /// The most threads that are resident on one multiprocessor.
    int64_t getThreadsPerSM() const;
  }];
}

def Fuser_HeuristicsAttr : AttrDef<Fuser_Dialect, "Heuristics"> {
  let mnemonic = "heuristics";
  let summary = "Values for some of the schedulers' parameters";
  let description = [{
    `#fuser.heuristics<lanes = 4, threads = 128>`. `Heuristics.h` says what each
    name means. On a scheduled kernel it records what was chosen. As a
    function's `fuser.heuristics` it replaces those choices, for all kernels or,
    in an array, for each in turn. There a plain dictionary will do.
  }];
  let parameters = (ins "DictionaryAttr":$values);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    std::string str(StringRef equals = "=", StringRef separator = " ") const;
  }];
}

def Fuser_PriceAttr : Fuser_Attr<"Price", "price"> {
  let summary = "What the cost model expects one candidate plan to take";
  let description = [{
    The times are in nanoseconds. Device memory, the caches and the instructions
    work at once, so `total` is near the largest of the three, plus the
    `overhead` of launches and barriers.
  }];
  let parameters = (ins StringRefParameter<>:$plan, "int64_t":$total,
                        "int64_t":$memory, "int64_t":$cache,
                        "int64_t":$instructions, "int64_t":$overhead);
}

def Fuser_ReportAttr : Fuser_Attr<"Report", "report"> {
  let summary = "What was decided about a kernel that has been lowered";
  let description = [{
    `tensors` names the kernel's stages, and `index_bits` is the width of its
    indices. The rest is copied from the attributes of the `fuser.kernel`.
  }];
  let parameters = (ins "StringAttr":$name, "StringAttr":$tensors,
                        "int64_t":$index_bits,
                        OptionalParameter<"StringAttr">:$scheduler,
                        OptionalParameter<"StringAttr">:$why,
                        DefaultValuedParameter<"int64_t", "0">:$min_blocks,
                        OptionalParameter<"HeuristicsAttr">:$heuristics,
                        OptionalParameter<"ArrayAttr">:$prices);
  let genVerifyDecl = 1;
}

def Fuser_SharedBufferAttr : Fuser_Attr<"SharedBuffer", "shared_buffer"> {
  let summary = "Where a named buffer starts in a kernel's shared memory";
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$offset,
                        "int64_t":$element_bytes);
  let genVerifyDecl = 1;
}

def Fuser_ExampleAttr : Fuser_Attr<"Example", "example"> {
  let summary = "The sizes, strides and byte alignment of a typical argument";
  let parameters = (ins Fuser_IntList:$sizes, Fuser_IntList:$strides,
                        "int64_t":$alignment);
  let genVerifyDecl = 1;
}

def Fuser_LayoutAttr : Fuser_Attr<"Layout", "layout"> {
  let summary = "A class of strides and alignments";
  let description = [{
    `order` lists the axes from the largest stride to the smallest. Each entry
    of `strides` is -1 for a dense axis, 0 for a repeated one, or a power of two
    that divides the stride. `wide` says that offsets exceed 32 bits.
  }];
  let parameters = (ins Fuser_IntList:$order, Fuser_IntList:$strides,
                        "int64_t":$alignment,
                        DefaultValuedParameter<"bool", "false">:$wide);
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static LayoutAttr get(MLIRContext *context, const Layout &layout);
    Layout getValue() const;
  }];
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

def Fuser_IterType : TypeDef<Fuser_Dialect, "Iter"> {
  let mnemonic = "iter";
  let summary = "an iter domain";
  let description = "One axis of a loop nest, at any step of its derivation.";
  let parameters = (ins
    DefaultValuedParameter<"IterKind", "IterKind::Iteration">:$kind);
  let assemblyFormat = "(`<` $kind^ `>`)?";
}

def Fuser_Element : AnyTypeOf<[I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16,
                               BF16, F32, F64]>;
def Fuser_Scalar : AnyTypeOf<[Fuser_Element, Index]>;
def Fuser_Tensor : RankedTensorOf<[Fuser_Element]>;
def Fuser_IndexTensor : RankedTensorOf<[I32, I64]>;
def Fuser_TensorOrScalar : AnyTypeOf<[Fuser_Tensor, Fuser_Scalar]>;

#endif // FUSER_DIALECT_FUSERBASE_TD
