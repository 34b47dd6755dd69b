; Bad addresses, unwritten data, the NaN trap, printing and the traffic report.

target datalayout = "e-i64:64"

; out[t * outStep] = in[t * inStep + shift]
define ptx_kernel void @copy(ptr %in, ptr %out, i32 %inStep, i32 %outStep, i32 %shift) !dbg !3 {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %scaled = mul i32 %t, %inStep
  %from = add i32 %scaled, %shift
  %to = mul i32 %t, %outStep
  %p = getelementptr i32, ptr %in, i32 %from
  %q = getelementptr i32, ptr %out, i32 %to
  %value = load i32, ptr %p, !dbg !DILocation(line: 14, scope: !3)
  store i32 %value, ptr %q, !dbg !DILocation(line: 15, scope: !3)
  ret void
}

; RUN: %simulate copy T0=in:2x3 T1=out:3 2 1 1 --block 3 | FileCheck %s --check-prefix=COPY
; COPY: T1 = 1 3 5{{$}}

; RUN: not %simulate copy T0=in:2x3 T1=out:8 1 1 0 --block 7 --sim-seed 5 2>&1 | FileCheck %s --check-prefix=PAST
; RUN: not %simulate copy T0=in:2x3 T1=out:8 1 1 0 --block 7 --sim-seed 5 --no-checks 2>&1 | FileCheck %s --check-prefix=PAST
; PAST: model.py:14: out-of-bounds in kernel copy: block (0, 0, 0) thread (6, 0, 0) reads 4 bytes of T0[2, 0]
; PAST-NEXT: note: T0 has sizes [2, 3] and strides [3, 1]
; PAST-NEXT: note: the simulator's seed is 5

; RUN: not %simulate copy T0=in:4 T1=out:4 1 1 4294967295 2>&1 | FileCheck %s --check-prefix=BEFORE
; BEFORE: out-of-bounds {{.*}} reads 4 bytes of T0[-1]

; RUN: not %simulate copy T0=in:8 T1=out:2x3/4 1 1 0 --block 4 2>&1 | FileCheck %s --check-prefix=GAP
; GAP: model.py:15: out-of-bounds {{.*}} writes 4 bytes of T1[0, 3]
; GAP-NEXT: between the tensor's elements

; RUN: not %simulate copy T0=in:4 T1=in:4 1 1 0 2>&1 | FileCheck %s --check-prefix=READONLY
; READONLY: model.py:15: read-only {{.*}} writes 4 bytes of T1[0]

; RUN: not %simulate copy T0=out:4 T1=out:4 1 1 2 2>&1 | FileCheck %s --check-prefix=UNWRITTEN
; UNWRITTEN: model.py:14: unwritten-read {{.*}} reads T0[2]

; RUN: %simulate copy T0=in:4 T1=all:2x2 1 1 0 --block 4
; RUN: not %simulate copy T0=in:4 T1=all:2x2 1 1 0 --block 3 2>&1 | FileCheck %s --check-prefix=HOLE
; HOLE: unwritten-output in kernel copy: no thread writes T1[1, 1]

; RUN: not %simulate copy T0=in:4 T1=out:4 1 0 0 --block 2 2>&1 | FileCheck %s --check-prefix=COLLIDE
; COLLIDE: model.py:15: global-race {{.*}} thread (1, 0, 0) writes T1[0]
; COLLIDE-NEXT: model.py:15: note: block (0, 0, 0) thread (0, 0, 0) wrote it

; Threads may all store the same value.
; RUN: %simulate copy T0=in:4 T1=out:1 0 0 3 --block 64 --grid 3 | FileCheck %s --check-prefix=SAME
; SAME: T1 = 3{{$}}

; The first to do so may do it again, but may not store another.
; RUN: %simulate twice T1=out:1 3 --block 2 | FileCheck %s --check-prefix=SAME
; RUN: not %simulate twice T1=out:1 4 --block 2 2>&1 | FileCheck %s --check-prefix=OTHER
; OTHER: global-race
define ptx_kernel void @twice(ptr %out, i32 %second) {
  store i32 3, ptr %out
  store i32 %second, ptr %out
  ret void
}

; RUN: %simulate copy T0=in:512 T1=out:64 8 1 0 --block 64 --traffic | FileCheck %s --check-prefix=SECTORS
; SECTORS: tensor memory read written requests transactions efficiency
; SECTORS-NEXT: T0 global 256 0 2 64 12%
; SECTORS-NEXT: T1 global 0 256 2 8 100%

; RUN: %simulate wide T0=in:8 4
; RUN: not %simulate wide T0=in:8 1 2>&1 | FileCheck %s --check-prefix=ALIGN
; ALIGN: misaligned {{.*}} reads 16 bytes of T0[1]
; ALIGN-NEXT: needs an alignment of 16 bytes, and is off by 4
; RUN: not %simulate wide T0=in:7 4 2>&1 | FileCheck %s --check-prefix=TAIL
; TAIL: out-of-bounds {{.*}} reads 16 bytes of T0[4]
define ptx_kernel void @wide(ptr %in, i32 %at) {
  %p = getelementptr i32, ptr %in, i32 %at
  %vector = load <4 x i32>, ptr %p, align 16
  ret void
}

@shared = external addrspace(3) global [0 x i8]

; RUN: %simulate banks 1 --block 32 --shared 4112 --traffic | FileCheck %s --check-prefix=SPREAD
; SPREAD: T5 shared 0 128 1 1 100%
; RUN: %simulate banks 32 --block 32 --shared 4112 --traffic | FileCheck %s --check-prefix=CONFLICT
; CONFLICT: T5 shared 0 128 1 32 3%
; RUN: not %simulate banks 1 --block 32 --shared 128 2>&1 | FileCheck %s --check-prefix=SHARED
; SHARED: out-of-bounds {{.*}} thread (28, 0, 0) writes 4 bytes of T5[28] in shared memory
define ptx_kernel void @banks(i32 %step) "fuser-shared"="T4:0:2;T5:16:4" {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %i = mul i32 %t, %step
  %p = getelementptr i32, ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @shared, i32 16), i32 %i
  store i32 %t, ptr addrspace(3) %p
  ret void
}

; Garbage may be computed on, as long as it is not stored.
; RUN: %simulate garbage out=out:4 2 2 --block 4 | FileCheck %s --check-prefix=MASKED
; MASKED: out = 6 6 0 0{{$}}
; RUN: not %simulate garbage out=out:4 2 3 --block 4 2>&1 | FileCheck %s --check-prefix=GARBAGE
; GARBAGE: undefined-value {{.*}} thread (2, 0, 0) writes an undefined value to out[2]
define ptx_kernel void @garbage(ptr %out, i32 %numSet, i32 %numUsed) {
entry:
  %local = alloca i32
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isSet = icmp ult i32 %t, %numSet
  br i1 %isSet, label %set, label %use
set:
  store i32 2, ptr %local
  br label %use
use:
  %value = load i32, ptr %local
  %quotient = sdiv i32 12, %value
  %isUsed = icmp ult i32 %t, %numUsed
  %chosen = select i1 %isUsed, i32 %quotient, i32 0
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %chosen, ptr %p
  ret void
}

; Thread 0 divides 0 by 0. The trap follows that through a packed store, and
; ignores it where it is discarded.
; RUN: %simulate nan out=out:2 0 --block 2
; RUN: %simulate nan out=out:2 1 --block 2 --trap-nan
; RUN: not %simulate nan out=out:2 0 --block 2 --trap-nan 2>&1 | FileCheck %s --check-prefix=NAN
; NAN: model.py:23: nan {{.*}} thread (0, 0, 0) writes a NaN to out[0]
; NAN-NEXT: it first appeared at model.py:21
define ptx_kernel void @nan(ptr %out, i32 %first) !dbg !4 {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %x = uitofp i32 %t to float
  %ratio = fdiv float %x, %x, !dbg !DILocation(line: 21, scope: !4)
  %sum = fadd float %ratio, 1.0, !dbg !DILocation(line: 22, scope: !4)
  %isKept = icmp uge i32 %t, %first
  %kept = select i1 %isKept, float %sum, float 0.0
  %narrow = fptrunc float %kept to bfloat
  %pair = insertelement <2 x bfloat> zeroinitializer, bfloat %narrow, i32 1
  %word = bitcast <2 x bfloat> %pair to i32
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %word, ptr %p, !dbg !DILocation(line: 23, scope: !4)
  ret void
}

@format = constant [20 x i8] c"%d: %5.2f %lld 1%%\0A\00"
declare i32 @vprintf(ptr, ptr)

; RUN: %simulate print --grid 3 | FileCheck %s --check-prefix=PRINT
; PRINT: 0: 1.50 -5000000000 1%
; PRINT-NEXT: 1: 1.50
; PRINT-NEXT: 2: 1.50
define ptx_kernel void @print() {
  %args = alloca { i32, double, i64 }
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %all = insertvalue { i32, double, i64 } { i32 0, double 1.5, i64 -5000000000 }, i32 %b, 0
  store { i32, double, i64 } %all, ptr %args, align 8
  call i32 @vprintf(ptr @format, ptr %args)
  ret void
}

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1)
!1 = !DIFile(filename: "model.py", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "copy", file: !1, unit: !0, spFlags: DISPFlagDefinition)
!4 = distinct !DISubprogram(name: "nan", file: !1, unit: !0, spFlags: DISPFlagDefinition)
