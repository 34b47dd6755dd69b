//===- MLIR19.td - The names that MLIR 22 has for enums ----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

class EnumCase<string symbol, int value, string text>
    : I32EnumAttrCase<symbol, value, text>;
class I32EnumCase<string symbol, int value, string text = symbol>
    : EnumCase<symbol, value, text>;

class EnumInfo<string name, string summary, list<EnumCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let genSpecializedAttr = 0;
}
class I32Enum<string name, string summary, list<EnumCase> cases>
    : EnumInfo<name, summary, cases>;
