// RUN: fuser-opt %s -cse -canonicalize -o %t.out --fuser-print-before=Cse --fuser-print-after=canonicalize 2>&1 | FileCheck %s --check-prefix=PRINT
// PRINT: // before Cse
// PRINT-COUNT-2: arith.muli
// PRINT-NOT: //
// PRINT: // after Canonicalize
// PRINT-NOT: arith.addi

// RUN: fuser-opt %s -cse -cse -o %t.out --fuser-diff=all 2>&1 | FileCheck %s --check-prefix=DIFF
// DIFF: // Cse changed{{$}}
// DIFF-NEXT: @@ -5,3 +5,2 @@
// DIFF-NEXT: - %1 = arith.muli
// DIFF: + %1 = arith.addi %0, %c0_i32
// DIFF: // Cse changed nothing

// RUN: fuser-opt %s -cse -o %t.out -canonicalize --fuser-op-counts 2>&1 | FileCheck %s --check-prefix=COUNT
// COUNT: Cse: 6 ops
// COUNT: Canonicalize: 4 ops
// COUNT-NEXT: -1 arith.addi
// COUNT-NEXT: -1 arith.constant

// Passes on nested ops are seen too.
// RUN: fuser-opt %s -pass-pipeline='builtin.module(func.func(cse))' -o %t.out --fuser-time --fuser-trace=%t.json 2>&1 | FileCheck %s --check-prefix=TIME
// RUN: %python -m json.tool %t.json | FileCheck %s --check-prefix=TRACE
// TIME: total ms own ms pass
// TIME-NEXT: {{[0-9.]+ +[0-9.]+}} Cse
// TIME-NEXT: all
// TRACE: "name": "Cse"

// RUN: rm -rf %t.dir && fuser-opt %s -cse -canonicalize -o %t.out --fuser-dump-dir=%t.dir
// RUN: fuser-opt %t.dir/000-input.mlir -cse -canonicalize | diff - %t.out
// RUN: fuser-opt %t.dir/001-Cse.mlir -canonicalize | diff - %t.out
// RUN: not fuser-opt %s -cse --fuser-dump-dir=%s/folder 2>&1 | FileCheck %s --check-prefix=UNWRITABLE
// UNWRITABLE: error: '{{.*}}folder': Not a directory

// RUN: fuser-opt %s -cse -canonicalize --fuser-disable=Canonicalize | FileCheck %s --check-prefix=ONLY-CSE
// RUN: fuser-opt %s -cse -canonicalize --fuser-bisect-limit=1 2>%t.err | FileCheck %s --check-prefix=ONLY-CSE
// RUN: fuser-opt %s -cse -canonicalize --fuser-opt-level=0 --fuser-require=cse | FileCheck %s --check-prefix=ONLY-CSE
// RUN: FileCheck %s --check-prefix=BISECT < %t.err
// ONLY-CSE: arith.muli
// ONLY-CSE-NEXT: arith.addi
// BISECT: ran optional pass 1: Cse
// BISECT: skipped optional pass 2: Canonicalize

// RUN: not fuser-opt %s --fuser-disable=fuser-segment 2>&1 | FileCheck %s --check-prefix=NEEDED
// NEEDED: error: cannot disable Segment: lowering needs it
// RUN: not fuser-opt %s --fuser-print-after=OnlineSofmax 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: there is no pass 'OnlineSofmax'; did you mean 'OnlineSoftmax'?

func.func @f(%x: i32) -> (i32, i32) {
  %zero = arith.constant 0 : i32
  %a = arith.muli %x, %x : i32
  %b = arith.muli %x, %x : i32
  %c = arith.addi %b, %zero : i32
  return %a, %c : i32, i32
}
