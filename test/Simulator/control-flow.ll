; Divergent loops, switches, calls, tables and local arrays.

; RUN: %simulate collatz out=out:10 --block 10 | FileCheck %s --check-prefix=COLLATZ
; COLLATZ: out = 0 1 7 2 5 8 16 3 19 6{{$}}
define ptx_kernel void @collatz(ptr %out) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %start = add i32 %t, 1
  br label %head
done:
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %steps, ptr %p
  ret void
head:
  %n = phi i32 [ %start, %entry ], [ %half, %even ], [ %up, %odd ]
  %steps = phi i32 [ 0, %entry ], [ %more, %even ], [ %more, %odd ]
  %more = add i32 %steps, 1
  %one = icmp eq i32 %n, 1
  br i1 %one, label %done, label %body
body:
  %bit = and i32 %n, 1
  switch i32 %bit, label %odd [ i32 0, label %even ]
even:
  %half = lshr i32 %n, 1
  br label %head
odd:
  %triple = mul i32 %n, 3
  %up = add i32 %triple, 1
  br label %head
}

; The phis of a block change at once.
; RUN: %simulate swap out=out:4 --block 4 | FileCheck %s --check-prefix=SWAP
; SWAP: out = 1 2 1 2{{$}}
define ptx_kernel void @swap(ptr %out) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %a = phi i32 [ 1, %entry ], [ %b, %loop ]
  %b = phi i32 [ 2, %entry ], [ %a, %loop ]
  %next = add i32 %i, 1
  %again = icmp ult i32 %i, %t
  br i1 %again, label %loop, label %done
done:
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %a, ptr %p
  ret void
}

@primes = addrspace(1) constant [4 x i32] [i32 2, i32 3, i32 5, i32 7]

define i32 @lookUp(i32 %i) noinline {
  %copy = alloca [4 x i32]
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr addrspacecast (ptr addrspace(1) @primes to ptr), i64 16, i1 false)
  %p = getelementptr i32, ptr %copy, i32 %i
  %prime = load i32, ptr %p
  ret i32 %prime
}

; RUN: %simulate table out=out:4 --block 4 | FileCheck %s --check-prefix=TABLE
; TABLE: out = 2 3 5 7{{$}}
; RUN: not %simulate table out=out:5 --block 5 2>&1 | FileCheck %s --check-prefix=LOCAL
; LOCAL: out-of-bounds in kernel table: block (0, 0, 0) thread (4, 0, 0) reads 4 bytes of copy{{.*}} at byte 16
define ptx_kernel void @table(ptr %out) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %prime = call i32 @lookUp(i32 %t)
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %prime, ptr %p
  ret void
}

; Each block runs once, whatever the seed, and the seed decides their order.
; RUN: %simulate order n=zero:1 out=out:12 --grid 2,3,2 --sim-seed 1 > %t.1
; RUN: %simulate order n=zero:1 out=out:12 --grid 2,3,2 --sim-seed 1 | diff - %t.1
; RUN: %simulate order n=zero:1 out=out:12 --grid 2,3,2 --sim-seed 2 | not diff - %t.1
; RUN: FileCheck %s --check-prefix=ORDER < %t.1
; ORDER: n = 12
; ORDER-NOT: -1
define ptx_kernel void @order(ptr %n, ptr %out) {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %turn = atomicrmw add ptr %n, i32 1 monotonic
  %p = getelementptr [3 x [2 x i32]], ptr %out, i32 %z, i32 %y, i32 %x
  store i32 %turn, ptr %p
  ret void
}

; RUN: not %simulate forever --interrupt 2>&1 | FileCheck %s --check-prefix=INTERRUPT
; INTERRUPT: the simulation of forever was interrupted
define ptx_kernel void @forever() {
entry:
  br label %loop
loop:
  br label %loop
}

; RUN: not %simulate trap 2>&1 | FileCheck %s --check-prefix=TRAP
; TRAP: trap in kernel trap: block (0, 0, 0) thread (0, 0, 0) reaches a trap
define ptx_kernel void @trap() {
  call void @llvm.trap()
  ret void
}

; RUN: not %simulate clock 2>&1 | FileCheck %s --check-prefix=UNKNOWN
; UNKNOWN: the simulator does not know `%now = call i32 @llvm.nvvm.read.ptx.sreg.clock()` in kernel clock
define ptx_kernel void @clock() {
  %now = call i32 @llvm.nvvm.read.ptx.sreg.clock()
  ret void
}

; RUN: not %simulate assembly 2>&1 | FileCheck %s --check-prefix=PTX
; PTX: the simulator does not know `call void asm sideeffect "bar.sync 0;"
define ptx_kernel void @assembly() {
  call void asm sideeffect "bar.sync 0;", ""()
  ret void
}
