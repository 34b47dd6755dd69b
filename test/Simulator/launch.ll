; The simulator refuses the launches that a GPU would.

; RUN: %simulate kernel --block 256 --grid 1056 --cooperative
; RUN: not %simulate kernel --block 256 --grid 1057 --cooperative 2>&1 | FileCheck %s --check-prefix=RESIDENT
; RESIDENT: on a simulated H100: it is cooperative, and only 1056 blocks fit at once

; RUN: not %simulate kernel --block 257 2>&1 | FileCheck %s --check-prefix=BOUND
; BOUND: compiled for another block or cluster size

; RUN: not %simulate kernel --grid 1,65536 2>&1 | FileCheck %s --check-prefix=GRID
; GRID: a grid is at most (2147483647, 65535, 65535)

; RUN: %simulate kernel --shared 232448
; RUN: not %simulate kernel --shared 232449 2>&1 | FileCheck %s --check-prefix=SHARED
; SHARED: it needs 232449 bytes of shared memory, and a block has 232448

; RUN: %simulate kernel --grid 16 --cluster 16
; RUN: not %simulate kernel --grid 3 --cluster 2 2>&1 | FileCheck %s --check-prefix=DIVIDE
; DIVIDE: the cluster does not divide the grid
; RUN: not %simulate kernel --grid 2 --cluster 2 --chip sm_80 2>&1 | FileCheck %s --check-prefix=CLUSTER
; CLUSTER: on a simulated A100: the chip has no clusters

; RUN: not %simulate kernel --chip sm_11 2>&1 | FileCheck %s --check-prefix=CHIP
; CHIP: does not know the chip 'sm_11'; it knows sm_70, sm_75, sm_80

define ptx_kernel void @kernel() "nvvm.maxntid"="256" {
  ret void
}
