; Barriers and shared memory.

@shared = external addrspace(3) global [0 x i32]

define void @barrierIf(i32 %condition) {
entry:
  %isOn = icmp ne i32 %condition, 0
  br i1 %isOn, label %wait, label %done
wait:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %done
done:
  ret void
}

; Each thread reads its neighbour's slot, and then rewrites its own.
define ptx_kernel void @rotate(ptr %out, i32 %beforeRead, i32 %beforeWrite) "fuser-shared"="T2:0:4" {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %mine = getelementptr i32, ptr addrspace(3) @shared, i32 %t
  store i32 -1, ptr addrspace(3) %mine
  call void @barrierIf(i32 1)
  store i32 %t, ptr addrspace(3) %mine
  call void @barrierIf(i32 %beforeRead)
  %other = xor i32 %t, 1
  %theirs = getelementptr i32, ptr addrspace(3) @shared, i32 %other
  %value = load i32, ptr addrspace(3) %theirs
  call void @barrierIf(i32 %beforeWrite)
  store i32 -2, ptr addrspace(3) %mine
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %value, ptr %p
  ret void
}
; RUN: %simulate rotate out=out:34 1 1 --block 34 --shared 136 --grid 5 | FileCheck %s --check-prefix=ROTATE
; ROTATE: out = 1 0 3 2 {{.*}} 31 30 33 32{{$}}

; The lanes of a warp race too, though they happen to run in step.
; RUN: not %simulate rotate out=out:2 0 1 --block 2 --shared 8 2>&1 | FileCheck %s --check-prefix=RAW
; RAW: shared-race {{.*}} thread (0, 0, 0) reads T2[1] in shared memory
; RAW-NEXT: thread (1, 0, 0) wrote it, and no barrier lies between the two
; RUN: not %simulate rotate out=out:2 1 0 --block 2 --shared 8 2>&1 | FileCheck %s --check-prefix=WAR
; WAR: shared-race {{.*}} thread (0, 0, 0) writes T2[0] in shared memory
; WAR-NEXT: thread (1, 0, 0) read it
; RUN: %simulate rotate out=out:2 0 0 --block 2 --shared 8 --no-checks

; RUN: not %simulate rotate out=out:3 1 1 --block 3 --shared 16 2>&1 | FileCheck %s --check-prefix=UNWRITTEN
; UNWRITTEN: unwritten-read {{.*}} thread (2, 0, 0) reads T2[3] in shared memory

; A write races with a read that is smaller, and with any one of many readers.
; RUN: not %simulate readers --block 96 --shared 16 2>&1 | FileCheck %s --check-prefix=READERS
; READERS: shared-race
; RUN: %simulate readers --block 32 --shared 16
define ptx_kernel void @readers() {
entry:
  store <4 x i32> zeroinitializer, ptr addrspace(3) @shared
  call void @barrierIf(i32 1)
  %byte = load i8, ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @shared, i32 13)
  call void @llvm.nvvm.bar.warp.sync(i32 -1)
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isFirst = icmp eq i32 %t, 0
  br i1 %isFirst, label %write, label %done
write:
  store <4 x i32> splat (i32 1), ptr addrspace(3) @shared
  br label %done
done:
  ret void
}

; Threads below the limit reach the first barrier; the others, the second.
define ptx_kernel void @diverge(i32 %limit, i32 %second) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isLow = icmp ult i32 %t, %limit
  br i1 %isLow, label %low, label %high
low:
  call void @barrierIf(i32 1)
  ret void
high:
  call void @barrierIf(i32 %second)
  ret void
}
; RUN: not %simulate diverge 40 0 --block 64 2>&1 | FileCheck %s --check-prefix=EXITED
; EXITED: divergent-barrier {{.*}} waits at a barrier that only 40 of 64 threads reach
; EXITED-NEXT: thread (40, 0, 0) has exited
; RUN: not %simulate diverge 32 1 --block 64 2>&1 | FileCheck %s --check-prefix=TWO
; TWO: divergent-barrier {{.*}} waits at another barrier than the rest of its block
; TWO-NEXT: waits at this barrier

; RUN: %simulate count out=out:1 --block 70 | FileCheck %s --check-prefix=COUNT
; COUNT: out = 35{{$}}
define ptx_kernel void @count(ptr %out) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isOdd = trunc i32 %t to i1
  %count = call i32 @llvm.nvvm.barrier.cta.red.popc.aligned.all(i32 0, i1 %isOdd)
  store i32 %count, ptr %out
  ret void
}

; Atomics do not race with each other, but do with a plain read.
; RUN: %simulate histogram out=out:1 1 --block 100 --shared 4 | FileCheck %s --check-prefix=TOTAL
; TOTAL: out = 100{{$}}
; RUN: not %simulate histogram out=out:1 0 --block 100 --shared 4 2>&1 | FileCheck %s --check-prefix=EARLY
; EARLY: shared-race
define ptx_kernel void @histogram(ptr %out, i32 %beforeRead) {
  store i32 0, ptr addrspace(3) @shared
  call void @barrierIf(i32 1)
  atomicrmw add ptr addrspace(3) @shared, i32 1 monotonic
  call void @barrierIf(i32 %beforeRead)
  %total = load i32, ptr addrspace(3) @shared
  store i32 %total, ptr %out
  ret void
}
