; Fences, atomics, spin-waits and clusters.

; 0 is no fence, 1 one for the block, 2 one for the device.
define void @fence(i32 %kind) {
entry:
  switch i32 %kind, label %done [ i32 1, label %block i32 2, label %device ]
block:
  fence syncscope("block") acq_rel
  br label %done
device:
  fence syncscope("device") acq_rel
  br label %done
done:
  ret void
}

@shared = external addrspace(3) global [0 x i32]

; Thread 1 of each block writes a partial, and thread 0 takes a ticket. In the
; last block to do so, each thread reads a partial, and thread 0 resets the ticket.
define ptx_kernel void @tickets(ptr %partials, ptr %ticket, ptr %out, i32 %release, i32 %acquire) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %isWriter = icmp eq i32 %t, 1
  br i1 %isWriter, label %write, label %written
write:
  %mine = getelementptr i32, ptr %partials, i32 %b
  store i32 %b, ptr %mine
  br label %written
written:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %isLeader = icmp eq i32 %t, 0
  br i1 %isLeader, label %take, label %taken
take:
  call void @fence(i32 %release)
  %number = atomicrmw add ptr %ticket, i32 1 monotonic
  call void @fence(i32 %acquire)
  store i32 %number, ptr addrspace(3) @shared
  br label %taken
taken:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %ours = load i32, ptr addrspace(3) @shared
  %isLast = icmp eq i32 %ours, 4
  br i1 %isLast, label %combine, label %done
combine:
  %p = getelementptr i32, ptr %partials, i32 %t
  %partial = load i32, ptr %p
  %q = getelementptr i32, ptr %out, i32 %t
  store i32 %partial, ptr %q
  br i1 %isLeader, label %reset, label %done
reset:
  store i32 0, ptr %ticket
  br label %done
done:
  ret void
}
; DEFINE: %{tickets} = fuser-test-simulate %s --grid 5 --block 5 --shared 4 tickets partials=out:5 ticket=zero:1 out=out:5
; RUN: %{tickets} 2 2 | FileCheck %s --check-prefix=TICKETS
; TICKETS: ticket = 0
; TICKETS: out = 0 1 2 3 4{{$}}
; RUN: not %{tickets} 0 2 2>&1 | FileCheck %s --check-prefix=UNFENCED
; RUN: not %{tickets} 2 0 2>&1 | FileCheck %s --check-prefix=UNFENCED
; RUN: not %{tickets} 1 2 2>&1 | FileCheck %s --check-prefix=UNFENCED
; RUN: not %{tickets} 2 1 2>&1 | FileCheck %s --check-prefix=UNFENCED
; UNFENCED: global-race {{.*}} reads partials[
; UNFENCED-NEXT: thread (1, 0, 0) wrote it, and no release and acquire order the two

; Every thread writes a slot, waits for %total arrivals, and reads the last slot.
define ptx_kernel void @meet(ptr %slots, ptr %counter, ptr %out, i32 %total) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %n = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %b, %n
  %id = add i32 %first, %t
  %mine = getelementptr i32, ptr %slots, i32 %id
  store i32 %id, ptr %mine
  atomicrmw add ptr %counter, i32 1 release
  br label %spin
spin:
  %count = load atomic i32, ptr %counter acquire, align 4
  %isDone = icmp eq i32 %count, %total
  br i1 %isDone, label %read, label %spin
read:
  %last = sub i32 %total, 1
  %p = getelementptr i32, ptr %slots, i32 %last
  %value = load i32, ptr %p
  store i32 %value, ptr %out
  ret void
}
; RUN: %simulate meet slots=out:800 counter=zero:1 out=out:1 800 --grid 20 --block 40 --cooperative | FileCheck %s --check-prefix=MEET
; RUN: %simulate meet slots=out:800 counter=zero:1 out=out:1 800 --grid 20 --block 40 | FileCheck %s --check-prefix=MEET
; MEET: out = 799{{$}}
; RUN: not %simulate meet slots=out:8 counter=zero:1 out=out:1 9 --grid 2 --block 4 2>&1 | FileCheck %s --check-prefix=SPIN
; SPIN: deadlock {{.*}} spins on memory that no running thread changes
; RUN: not %simulate meet slots=out:133 counter=zero:1 out=out:1 133 --grid 133 --shared 200000 2>&1 | FileCheck %s --check-prefix=ROOM
; ROOM: deadlock {{.*}}, while blocks that do not fit on the device wait to start

; A lane can wait for another of its own warp.
; RUN: %simulate lock lock=zero:1 count=zero:1 --block 40 --grid 3 | FileCheck %s --check-prefix=LOCK
; LOCK: count = 120{{$}}
define ptx_kernel void @lock(ptr %lock, ptr %count) {
entry:
  br label %try
try:
  %swap = cmpxchg ptr %lock, i32 0, i32 1 acquire monotonic
  %isOurs = extractvalue { i32, i1 } %swap, 1
  br i1 %isOurs, label %locked, label %try
locked:
  %old = load i32, ptr %count
  %new = add i32 %old, 1
  store i32 %new, ptr %count
  store atomic i32 0, ptr %lock release, align 4
  ret void
}

; 0 is no barrier, 1 a relaxed one, 2 a full one.
define void @clusterBarrier(i32 %kind) {
entry:
  switch i32 %kind, label %done [ i32 1, label %relaxed i32 2, label %full ]
relaxed:
  call void @llvm.nvvm.barrier.cluster.arrive.relaxed()
  br label %wait
full:
  call void @llvm.nvvm.barrier.cluster.arrive()
  br label %wait
wait:
  call void @llvm.nvvm.barrier.cluster.wait()
  br label %done
done:
  ret void
}

; Each block reads the shared memory of the other in its pair.
define ptx_kernel void @pair(ptr %out, i32 %before, i32 %after) {
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
  store i32 %b, ptr addrspace(3) @shared
  call void @clusterBarrier(i32 %before)
  %other = xor i32 %rank, 1
  %remote = call ptr addrspace(7) @llvm.nvvm.mapa.shared.cluster(ptr addrspace(3) @shared, i32 %other)
  %value = load i32, ptr addrspace(7) %remote
  %p = getelementptr i32, ptr %out, i32 %b
  store i32 %value, ptr %p
  call void @clusterBarrier(i32 %after)
  ret void
}
; DEFINE: %{pair} = fuser-test-simulate %s --grid 6 --block 40 --shared 4 pair out=out:6
; RUN: %{pair} --cluster 2 2 2 | FileCheck %s --check-prefix=PAIR
; PAIR: out = 1 0 3 2 5 4{{$}}
; RUN: not %{pair} --cluster 2 0 2 2>&1 | FileCheck %s --check-prefix=UNSTARTED
; UNSTARTED: another block, which may not have started
; RUN: not %{pair} --cluster 2 1 2 2>&1 | FileCheck %s --check-prefix=RELAXED
; RELAXED: shared-race {{.*}} reads shared memory at byte 0
; RUN: not %{pair} --cluster 2 2 0 2>&1 | FileCheck %s --check-prefix=GONE
; GONE: {{ends its block with no cluster barrier|another block, which has exited}}
; RUN: not %{pair} --cluster 3 2 2 2>&1 | FileCheck %s --check-prefix=RANK
; RANK: the address is in block 3 of a cluster of 3

; RUN: not %simulate impatient --grid 2 --cluster 2 2>&1 | FileCheck %s --check-prefix=IMPATIENT
; IMPATIENT: deadlock {{.*}} waits at its cluster's barrier, at which 2 threads never arrive
define ptx_kernel void @impatient() {
  call void @llvm.nvvm.barrier.cluster.wait()
  ret void
}
