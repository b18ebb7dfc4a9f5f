#pragma once

#include "codegen/translate/addresses.h"

namespace detfuse::codegen {

/// A Read whose address and mask have been translated, and that has yet to be loaded.
struct ReadAccess {
  ir::Expr expr;
  Address address;
  /// The constant `address.stride`, if it is one.
  std::optional<int64_t> step;
  /// How many lanes the result has.
  int lanes = 1;
  /// The lanes that are in range and that the Read's own mask lets through; null for all.
  Value mask;
  LoadPlace place;
};

/// Translates a Read into the kind of load that suits its address, and then applies its fill.
///
///     x[i]           =>    load(p)
///     x[w * i]       =>    strided_load(p, w)
///     x[index[i]]    =>    load(offset(x, load(q)))
Value translate_read(Translation& t, ir::Expr read);

/// The record that the Read is part of, if one access can load it; else one of a single field.
Record loadable_record(const Translation& t, const ReadAccess& read);

/// Loads all the fields of each lane's record, where those follow one another, and picks one. The
/// Reads of the other fields make the same load, which the Builder merges.
Value load_field(Translation& t, const ReadAccess& read, const Record& record);

}  // namespace detfuse::codegen
