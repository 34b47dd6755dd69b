# Prints a function in which each op reads the one before it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import sys

TENSOR = "tensor<?xf32>"
LINKS = {
    "tensors": f"arith.negf %v{{}} : {TENSOR}",
    "scalars": "arith.ori %v{}, %v0 : index",
    "squares": "arith.muli %v{0}, %v{0} : index",
}

kind, length = sys.argv[1], int(sys.argv[2])
first = TENSOR if kind == "tensors" else "index {fuser.example = 1 : index}"
print(f"func.func @chain(%v0: {first}, %fill: f32) -> {TENSOR} {{")
for i in range(length):
    print(f"%v{i + 1} = {LINKS[kind].format(i)}")
result = f"%v{length}"
if kind != "tensors":
    print(f"%full = fuser.full %fill [{result}] : {TENSOR}")
    result = "%full"
print(f"return {result} : {TENSOR}\n}}")
