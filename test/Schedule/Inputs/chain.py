# Prints a function in which each op reads the one before it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import sys

TENSOR = "tensor<?xf32>"
LINKS = {
    "tensors": f"arith.negf %v{{}} : {TENSOR}",
    "cats": f"fuser.cat %v{{}}, %v0 axis 0 : ({TENSOR}, {TENSOR}) -> {TENSOR}",
    "scalars": "arith.ori %v{}, %v0 : index",
    "squares": "arith.muli %v{0}, %v{0} : index",
}

kind, length = sys.argv[1], int(sys.argv[2])
is_tensor = TENSOR in LINKS[kind]
first = TENSOR if is_tensor else "index {fuser.example = 1 : index}"
print(f"func.func @chain(%v0: {first}, %fill: f32) -> {TENSOR} {{")
for i in range(length):
    print(f"%v{i + 1} = {LINKS[kind].format(i)}")
result = f"%v{length}"
if not is_tensor:
    print(f"%full = fuser.full %fill [{result}] : {TENSOR}")
    result = "%full"
print(f"return {result} : {TENSOR}\n}}")
