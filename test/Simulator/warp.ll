; Shuffles, votes, matches and reductions.

define void @put(ptr %out, i32 %value) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %value, ptr %p
  ret void
}

; Segments are four lanes wide.
; RUN: %simulate shuffles up=out:8 down=out:8 valid=out:8 bfly=out:8 idx=out:8 --block 8 | FileCheck %s --check-prefix=SHUFFLE
; SHUFFLE: up = 0 0 1 2 4 4 5 6{{$}}
; SHUFFLE: down = 2 3 2 3 6 7 6 7{{$}}
; SHUFFLE: valid = 1 1 0 0 1 1 0 0{{$}}
; SHUFFLE: bfly = 1 0 3 2 5 4 7 6{{$}}
; SHUFFLE: idx = 2 2 2 2 6 6 6 6{{$}}
define ptx_kernel void @shuffles(ptr %up, ptr %down, ptr %valid, ptr %bfly, ptr %idx) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %a = call i32 @llvm.nvvm.shfl.sync.up.i32(i32 -1, i32 %t, i32 1, i32 u0x1c00)
  call void @put(ptr %up, i32 %a)
  %pair = call { i32, i1 } @llvm.nvvm.shfl.sync.down.i32p(i32 -1, i32 %t, i32 2, i32 u0x1c1f)
  %b = extractvalue { i32, i1 } %pair, 0
  call void @put(ptr %down, i32 %b)
  %inRange = extractvalue { i32, i1 } %pair, 1
  %c = zext i1 %inRange to i32
  call void @put(ptr %valid, i32 %c)
  %d = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %t, i32 1, i32 u0x1c1f)
  call void @put(ptr %bfly, i32 %d)
  %e = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %t, i32 6, i32 u0x1c1f)
  call void @put(ptr %idx, i32 %e)
  ret void
}

; RUN: %simulate votes ballot=out:6 match=out:6 sum=out:6 below=out:6 --block 6 | FileCheck %s --check-prefix=VOTE
; VOTE: ballot = 42 42 42 42 42 42{{$}}
; VOTE: match = 9 18 36 9 18 36{{$}}
; VOTE: sum = 3 3 3 12 12 12{{$}}
; VOTE: below = 0 1 3 7 15 31{{$}}
define ptx_kernel void @votes(ptr %ballot, ptr %match, ptr %sum, ptr %below) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isOdd = trunc i32 %t to i1
  %a = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %isOdd)
  call void @put(ptr %ballot, i32 %a)
  %key = urem i32 %t, 3
  %b = call i32 @llvm.nvvm.match.any.sync.i32(i32 -1, i32 %key)
  call void @put(ptr %match, i32 %b)
  ; Two teams, the lower and the upper three lanes, reduce at one instruction.
  %isLow = icmp ult i32 %t, 3
  %team = select i1 %isLow, i32 7, i32 56
  %c = call i32 @llvm.nvvm.redux.sync.add(i32 %t, i32 %team)
  call void @put(ptr %sum, i32 %c)
  %d = call i32 @llvm.nvvm.read.ptx.sreg.lanemask.lt()
  call void @put(ptr %below, i32 %d)
  ret void
}

; Lanes 0 and 1 shuffle; the others exit, or wait at a barrier.
define ptx_kernel void @diverge(ptr %out, i32 %mask, i32 %source, i1 %waits) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %isLow = icmp ult i32 %t, 2
  br i1 %isLow, label %shuffle, label %join
shuffle:
  %value = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 %mask, i32 %t, i32 %source, i32 31)
  call void @put(ptr %out, i32 %value)
  br label %join
join:
  br i1 %waits, label %wait, label %done
wait:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %done
done:
  ret void
}
; RUN: %simulate diverge out=out:2 3 1 1 --block 4 | FileCheck %s --check-prefix=PAIR
; RUN: %simulate diverge out=out:2 15 1 0 --block 4 | FileCheck %s --check-prefix=PAIR
; PAIR: out = 1 1{{$}}
; RUN: not %simulate diverge out=out:2 15 1 1 --block 4 2>&1 | FileCheck %s --check-prefix=STUCK
; STUCK: divergent-shuffle {{.*}} thread (0, 0, 0) waits for lanes of its mask that never come
; STUCK-NEXT: thread (2, 0, 0) waits at this barrier
; RUN: not %simulate diverge out=out:2 15 3 0 --block 4 2>&1 | FileCheck %s --check-prefix=EXITED
; EXITED: divergent-shuffle {{.*}} shuffles from lane 3, which has exited
; RUN: not %simulate diverge out=out:2 1 0 0 --block 4 2>&1 | FileCheck %s --check-prefix=OUTSIDE
; OUTSIDE: divergent-shuffle {{.*}} thread (1, 0, 0) is not in the mask that it passes
; RUN: not %simulate diverge out=out:2 3 2 1 --block 4 2>&1 | FileCheck %s --check-prefix=ABSENT
; ABSENT: undefined-value
