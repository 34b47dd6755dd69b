// The parameters of the automatic schedulers, and their attribute.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/Heuristics.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::fuser;

using Entry = std::pair<StringLiteral, Heuristics::Parameter>;
static constexpr Entry kParameters[] = {
    {"align", &Heuristics::align},
    {"blocks", &Heuristics::blocks},
    {"candidate", &Heuristics::candidate},
    {"cluster", &Heuristics::cluster},
    {"columns", &Heuristics::columns},
    {"depth", &Heuristics::depth},
    {"items", &Heuristics::items},
    {"lanes", &Heuristics::lanes},
    {"min_blocks", &Heuristics::minBlocks},
    {"read_lanes", &Heuristics::readLanes},
    {"read_tile", &Heuristics::readTile},
    {"row_unroll", &Heuristics::rowUnroll},
    {"rows", &Heuristics::rows},
    {"shared", &Heuristics::shared},
    {"splits", &Heuristics::splits},
    {"threads", &Heuristics::threads},
    {"tile_rows", &Heuristics::tileRows},
    {"unroll", &Heuristics::unroll},
    {"warps", &Heuristics::warps},
    {"write_lanes", &Heuristics::writeLanes},
    {"write_tile", &Heuristics::writeTile}};

static const Entry &findNearest(StringRef name) {
  return *llvm::min_element(kParameters, [&](const Entry &a, const Entry &b) {
    return name.edit_distance(a.first) < name.edit_distance(b.first);
  });
}

auto Heuristics::lookUp(StringRef name) -> Parameter {
  for (auto [known, parameter] : kParameters)
    if (known == name)
      return parameter;
  return nullptr;
}

StringRef Heuristics::getName(Parameter parameter) {
  return llvm::find_if(
             kParameters,
             [&](const Entry &entry) { return entry.second == parameter; })
      ->first;
}

HeuristicsAttr Heuristics::getAttr(MLIRContext *context,
                                   ArrayRef<Parameter> parameters) const {
  Builder builder(context);
  NamedAttrList values;
  for (Parameter parameter : parameters)
    values.append(getName(parameter),
                  builder.getI64IntegerAttr(this->*parameter));
  return HeuristicsAttr::get(context, values.getDictionary(context));
}

//===----------------------------------------------------------------------===//
// The attribute
//===----------------------------------------------------------------------===//

LogicalResult
HeuristicsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       DictionaryAttr values) {
  for (NamedAttribute entry : values) {
    StringRef name = entry.getName();
    Heuristics::Parameter parameter = Heuristics::lookUp(name);
    if (!parameter)
      return emitError() << "no scheduler has the parameter '" << name
                         << "'; did you mean '" << findNearest(name).first
                         << "'?";
    // All are extents but for the switches, whose default is 0.
    int64_t least = Heuristics().*parameter;
    auto number = dyn_cast<IntegerAttr>(entry.getValue());
    int64_t value = number ? number.getValue().trySExtValue().value_or(-1) : -1;
    if (value < least || value > INT32_MAX)
      return emitError() << "the heuristic '" << name
                         << "' must be an integer from " << least << " to "
                         << INT32_MAX << ", but is " << entry.getValue();
  }
  return success();
}

Attribute HeuristicsAttr::parse(AsmParser &parser, Type /*type*/) {
  SMLoc loc = parser.getCurrentLocation();
  NamedAttrList values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&] {
        StringRef name;
        int64_t value = 0;
        if (parser.parseKeyword(&name) || parser.parseEqual() ||
            parser.parseInteger(value))
          return failure();
        if (values.set(name, parser.getBuilder().getI64IntegerAttr(value)))
          return LogicalResult(parser.emitError(loc, "the heuristic '")
                               << name << "' is given twice");
        return success();
      }))
    return {};
  return parser.getChecked<HeuristicsAttr>(
      loc, parser.getContext(), values.getDictionary(parser.getContext()));
}

void HeuristicsAttr::print(AsmPrinter &printer) const {
  printer << '<' << str(" = ", ", ") << '>';
}

std::string HeuristicsAttr::str(StringRef equals, StringRef separator) const {
  auto entries = llvm::map_to_vector(getValues(), [&](NamedAttribute entry) {
    int64_t value = cast<IntegerAttr>(entry.getValue()).getInt();
    return (entry.getName().strref() + equals + Twine(value)).str();
  });
  return llvm::join(entries, separator);
}

//===----------------------------------------------------------------------===//
// A function's overrides
//===----------------------------------------------------------------------===//

static DictionaryAttr getValues(Attribute attribute) {
  if (auto heuristics = dyn_cast_if_present<HeuristicsAttr>(attribute))
    return heuristics.getValues();
  return dyn_cast_if_present<DictionaryAttr>(attribute);
}

LogicalResult
fuser::verifyOverrides(function_ref<InFlightDiagnostic()> emitError,
                       Attribute overrides) {
  auto each = dyn_cast<ArrayAttr>(overrides);
  for (Attribute entry : each ? each.getValue() : ArrayRef(overrides)) {
    DictionaryAttr values = getValues(entry);
    if (!values)
      return emitError() << "a kernel's parameters must be a #fuser.heuristics "
                            "or a dictionary, but are "
                         << entry;
    if (failed(HeuristicsAttr::verify(emitError, values)))
      return failure();
  }
  return success();
}

DictionaryAttr fuser::getOverrides(Attribute overrides, size_t kernel) {
  if (auto each = dyn_cast_if_present<ArrayAttr>(overrides))
    overrides = kernel < each.size() ? each.getValue()[kernel] : nullptr;
  return getValues(overrides);
}
