; Each case is stored over the next of some zeroed words.

target datalayout = "e-i64:64"

; Narrow and wide integers. Division and shifts never trap.
; RUN: %simulate integers out=zero:20 --hex | tr ' ' '\n' | FileCheck %s --match-full-lines --check-prefix=INTEGERS
; INTEGERS: =
define ptx_kernel void @integers(ptr %out) {
  ; INTEGERS-NEXT: fd
  %v0 = sdiv i8 -7, 2
  %p0 = getelementptr i32, ptr %out, i32 0
  store i8 %v0, ptr %p0
  ; INTEGERS-NEXT: ff
  %v1 = srem i8 -7, 2
  %p1 = getelementptr i32, ptr %out, i32 1
  store i8 %v1, ptr %p1
  ; INTEGERS-NEXT: f0
  %v2 = ashr i8 -128, 3
  %p2 = getelementptr i32, ptr %out, i32 2
  store i8 %v2, ptr %p2
  ; INTEGERS-NEXT: 80000000
  %v3 = sdiv i32 -2147483648, -1
  %p3 = getelementptr i32, ptr %out, i32 3
  store i32 %v3, ptr %p3
  ; INTEGERS-NEXT: ffffffff
  %v4 = udiv i32 1, 0
  %p4 = getelementptr i32, ptr %out, i32 4
  store i32 %v4, ptr %p4
  ; INTEGERS-NEXT: 0
  %v5 = shl i32 1, 32
  %p5 = getelementptr i32, ptr %out, i32 5
  store i32 %v5, ptr %p5
  ; INTEGERS-NEXT: ffff
  %v6 = sext i1 true to i16
  %p6 = getelementptr i32, ptr %out, i32 6
  store i16 %v6, ptr %p6
  ; INTEGERS-NEXT: fffe
  %v7 = call i16 @llvm.smin(i16 -2, i16 1)
  %p7 = getelementptr i32, ptr %out, i32 7
  store i16 %v7, ptr %p7
  ; INTEGERS-NEXT: f
  %v8 = call i16 @llvm.ctlz(i16 1, i1 false)
  %p8 = getelementptr i32, ptr %out, i32 8
  store i16 %v8, ptr %p8
  ; INTEGERS-NEXT: 20
  %v9 = call i32 @llvm.cttz(i32 0, i1 false)
  %p9 = getelementptr i32, ptr %out, i32 9
  store i32 %v9, ptr %p9
  ; INTEGERS-NEXT: 345678ab
  %v10 = call i32 @llvm.fshl(i32 u0x12345678, i32 u0xabcdef01, i32 40)
  %p10 = getelementptr i32, ptr %out, i32 10
  store i32 %v10, ptr %p10
  ; INTEGERS-NEXT: 78563412
  %v11 = call i32 @llvm.bswap(i32 u0x12345678)
  %p11 = getelementptr i32, ptr %out, i32 11
  store i32 %v11, ptr %p11
  ; INTEGERS-NEXT: 0
  %v12 = call i8 @llvm.usub.sat(i8 1, i8 2)
  %p12 = getelementptr i32, ptr %out, i32 12
  store i8 %v12, ptr %p12
  ; INTEGERS-NEXT: ff
  %v13 = call i8 @llvm.uadd.sat(i8 200, i8 100)
  %p13 = getelementptr i32, ptr %out, i32 13
  store i8 %v13, ptr %p13
  ; INTEGERS-NEXT: 80
  %v14 = call i8 @llvm.sadd.sat(i8 -100, i8 -100)
  %p14 = getelementptr i32, ptr %out, i32 14
  store i8 %v14, ptr %p14
  ; INTEGERS-NEXT: ff0407
  %v15 = call i32 @llvm.nvvm.prmt(i32 u0x83020100, i32 u0x07060504, i32 u0x0b47)
  %p15 = getelementptr i32, ptr %out, i32 15
  store i32 %v15, ptr %p15
  ; INTEGERS-NEXT: ffffffff
  %v16 = call i32 @llvm.nvvm.mulhi.i(i32 -2, i32 3)
  %p16 = getelementptr i32, ptr %out, i32 16
  store i32 %v16, ptr %p16
  ; INTEGERS-NEXT: 2
  %v17 = call i32 @llvm.nvvm.mulhi.ui(i32 -2, i32 3)
  %p17 = getelementptr i32, ptr %out, i32 17
  store i32 %v17, ptr %p17
  ; INTEGERS-NEXT: 85
  %v18 = bitcast <8 x i1> <i1 1, i1 0, i1 1, i1 0, i1 0, i1 0, i1 0, i1 1> to i8
  %p18 = getelementptr i32, ptr %out, i32 18
  store i8 %v18, ptr %p18
  ; INTEGERS-NEXT: 20001
  %v19 = bitcast <2 x i16> <i16 1, i16 2> to i32
  %p19 = getelementptr i32, ptr %out, i32 19
  store i32 %v19, ptr %p19
  ret void
}

; Conversions round once, to nearest and to even, unless told otherwise.
; RUN: %simulate conversions out=zero:17 --hex | tr ' ' '\n' | FileCheck %s --match-full-lines --check-prefix=CONVERSIONS
; CONVERSIONS: =
define ptx_kernel void @conversions(ptr %out) {
  ; CONVERSIONS-NEXT: 7bff
  %v0 = fptrunc float 65519.0 to half
  %p0 = getelementptr i32, ptr %out, i32 0
  store half %v0, ptr %p0
  ; CONVERSIONS-NEXT: 7c00
  %v1 = fptrunc float 65520.0 to half
  %p1 = getelementptr i32, ptr %out, i32 1
  store half %v1, ptr %p1
  ; CONVERSIONS-NEXT: 0
  %v2 = fptrunc float 0x3E60000000000000 to half
  %p2 = getelementptr i32, ptr %out, i32 2
  store half %v2, ptr %p2
  ; CONVERSIONS-NEXT: 2
  %v3 = fptrunc float 0x3E78000000000000 to half
  %p3 = getelementptr i32, ptr %out, i32 3
  store half %v3, ptr %p3
  ; CONVERSIONS-NEXT: 3c01
  %v4 = fptrunc double 0x3FF0020000000001 to half
  %p4 = getelementptr i32, ptr %out, i32 4
  store half %v4, ptr %p4
  ; CONVERSIONS-NEXT: 3f80
  %v5 = fptrunc float 0x3FF0100000000000 to bfloat
  %p5 = getelementptr i32, ptr %out, i32 5
  store bfloat %v5, ptr %p5
  ; CONVERSIONS-NEXT: b3800000
  %v6 = fpext half 0xH8001 to float
  %p6 = getelementptr i32, ptr %out, i32 6
  store float %v6, ptr %p6
  ; CONVERSIONS-NEXT: 5f800000
  %v7 = uitofp i64 -1 to float
  %p7 = getelementptr i32, ptr %out, i32 7
  store float %v7, ptr %p7
  ; CONVERSIONS-NEXT: bf800000
  %v8 = sitofp i8 -1 to float
  %p8 = getelementptr i32, ptr %out, i32 8
  store float %v8, ptr %p8
  ; CONVERSIONS-NEXT: 7fffffff
  %v9 = fptosi float 0x4415AF1D80000000 to i32
  %p9 = getelementptr i32, ptr %out, i32 9
  store i32 %v9, ptr %p9
  ; CONVERSIONS-NEXT: 80
  %v10 = call i8 @llvm.fptosi.sat.i8.f32(float -300.0)
  %p10 = getelementptr i32, ptr %out, i32 10
  store i8 %v10, ptr %p10
  ; CONVERSIONS-NEXT: 2
  %v11 = call i32 @llvm.nvvm.f2i.rn(float 2.5)
  %p11 = getelementptr i32, ptr %out, i32 11
  store i32 %v11, ptr %p11
  ; CONVERSIONS-NEXT: fffffffd
  %v12 = call i32 @llvm.nvvm.f2i.rm(float -2.5)
  %p12 = getelementptr i32, ptr %out, i32 12
  store i32 %v12, ptr %p12
  ; CONVERSIONS-NEXT: 3ff00000
  %v13 = call i32 @llvm.nvvm.d2i.hi(double 1.0)
  %p13 = getelementptr i32, ptr %out, i32 13
  store i32 %v13, ptr %p13
  ; CONVERSIONS-NEXT: 3f804000
  %v14 = call <2 x bfloat> @llvm.nvvm.ff2bf16x2.rn(float 1.0, float 2.0)
  %p14 = getelementptr i32, ptr %out, i32 14
  store <2 x bfloat> %v14, ptr %p14
  ; CONVERSIONS-NEXT: 7eb8
  %v15 = call i16 @llvm.nvvm.ff.to.e4m3x2.rn(float 1000.0, float -1.0)
  %p15 = getelementptr i32, ptr %out, i32 15
  store i16 %v15, ptr %p15
  ; CONVERSIONS-NEXT: 7f01
  %v16 = call i16 @llvm.nvvm.ff.to.e5m2x2.rn(float 0x7FF8000000000000, float 0x3EF0000000000000)
  %p16 = getelementptr i32, ptr %out, i32 16
  store i16 %v16, ptr %p16
  ret void
}

; Rounding modes, flushing, zeros and NaNs.
; RUN: %simulate floats out=zero:16 --hex | tr ' ' '\n' | FileCheck %s --match-full-lines --check-prefix=FLOATS
; FLOATS: =
define ptx_kernel void @floats(ptr %out) {
  ; FLOATS-NEXT: 3f800001
  %v0 = call float @llvm.nvvm.add.rp.f(float 1.0, float 0x3C00000000000000)
  %p0 = getelementptr i32, ptr %out, i32 0
  store float %v0, ptr %p0
  ; FLOATS-NEXT: 3f800000
  %v1 = fadd float 1.0, 0x3C00000000000000
  %p1 = getelementptr i32, ptr %out, i32 1
  store float %v1, ptr %p1
  ; FLOATS-NEXT: 3f7fffff
  %v2 = call float @llvm.nvvm.fma.rm.f(float 1.0, float 1.0, float 0xBC00000000000000)
  %p2 = getelementptr i32, ptr %out, i32 2
  store float %v2, ptr %p2
  ; FLOATS-NEXT: 80000
  %v3 = call float @llvm.nvvm.ex2.approx.f32(float -130.0)
  %p3 = getelementptr i32, ptr %out, i32 3
  store float %v3, ptr %p3
  ; FLOATS-NEXT: 0
  %v4 = call float @llvm.nvvm.ex2.approx.ftz.f32(float -130.0)
  %p4 = getelementptr i32, ptr %out, i32 4
  store float %v4, ptr %p4
  ; FLOATS-NEXT: 3e800000
  %v5 = call float asm "rcp.approx.ftz.f32 $0,$1;", "=f,f"(float 4.0)
  %p5 = getelementptr i32, ptr %out, i32 5
  store float %v5, ptr %p5
  ; FLOATS-NEXT: 80000000
  %v6 = call float @llvm.minnum(float 0.0, float -0.0)
  %p6 = getelementptr i32, ptr %out, i32 6
  store float %v6, ptr %p6
  ; FLOATS-NEXT: 3f800000
  %v7 = call float @llvm.maxnum(float 0x7FF8000000000000, float 1.0)
  %p7 = getelementptr i32, ptr %out, i32 7
  store float %v7, ptr %p7
  ; FLOATS-NEXT: 40000000
  %v8 = call float @llvm.nvvm.round.f(float 2.5)
  %p8 = getelementptr i32, ptr %out, i32 8
  store float %v8, ptr %p8
  ; FLOATS-NEXT: 0
  %v9 = call float @llvm.nvvm.saturate.f(float 0x7FF8000000000000)
  %p9 = getelementptr i32, ptr %out, i32 9
  store float %v9, ptr %p9
  ; FLOATS-NEXT: 7fffffff
  %v10 = fdiv float 0.0, 0.0
  %p10 = getelementptr i32, ptr %out, i32 10
  store float %v10, ptr %p10
  ; FLOATS-NEXT: 4200
  %v11 = fadd half 1.0, 2.0
  %p11 = getelementptr i32, ptr %out, i32 11
  store half %v11, ptr %p11
  ; FLOATS-NEXT: bf80
  %v12 = call bfloat @llvm.copysign(bfloat 1.0, bfloat -0.0)
  %p12 = getelementptr i32, ptr %out, i32 12
  store bfloat %v12, ptr %p12
  ; FLOATS-NEXT: 1
  %v13 = fcmp ult half 0xH7E00, 0.0
  %p13 = getelementptr i32, ptr %out, i32 13
  store i1 %v13, ptr %p13
  ; FLOATS-NEXT: 1
  %v14 = call i1 @llvm.is.fpclass(double 0xFFF8000000000000, i32 3)
  %p14 = getelementptr i32, ptr %out, i32 14
  store i1 %v14, ptr %p14
  ; FLOATS-NEXT: 0
  %v15 = call i1 @llvm.is.fpclass(float 0xFFF0000000000000, i32 512)
  %p15 = getelementptr i32, ptr %out, i32 15
  store i1 %v15, ptr %p15
  ret void
}
