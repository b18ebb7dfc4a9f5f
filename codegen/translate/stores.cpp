#include "codegen/translate/stores.h"

#include "codegen/translate/addresses.h"
#include "ir/core/builder.h"

namespace detfuse::codegen {
namespace {

/// Each lane's fields follow those of the lane before it.
void store_contiguous(Translation& t, const scheduler::Store& store, const Address& address,
                      const Values& data, Value valid) {
  Builder& b = t.b;
  const int lanes = b.lanes_of(data[0]);
  const int fields = static_cast<int>(data.size());
  const int total = lanes * fields;
  const Value interleaved =
      fields == 1 ? data[0]
                  : b.shuffle(data, total, [&](int i) { return i % fields * lanes + i / fields; });
  const bool whole_registers =
      !valid && total * size_of(store.tensor->type) % t.target.vector_bytes == 0;
  if (store.nontemporal && !store.nontemporal.equals(0) && whole_registers) {
    b.append(Opcode::NontemporalStore, {},
             {address.pointer, interleaved, t.value(store.nontemporal)}, t.target.vector_bytes);
    return;
  }
  const Value mask =
      valid && fields > 1 ? b.shuffle({valid}, total, [&](int i) { return i / fields; }) : valid;
  b.store(address.pointer, interleaved, mask, address.alignment);
}

void store_transposed(Translation& t, const Address& address, const Values& rows, Value valid) {
  Values operands{address.pointer, t.value(address.stride.to_expr(t.context), DType::Int64)};
  operands.append(rows);
  if (valid) operands.push_back(valid);
  t.b.append(Opcode::TransposedStore, {}, operands);
}

void store_scattered(Translation& t, const scheduler::Store& store, const Address& address,
                     const Values& data, Value valid) {
  Builder& b = t.b;
  const Value pointers = lane_addresses(t, address, b.lanes_of(data[0]));
  for (int i = 0; i < std::ssize(data); ++i) {
    const Value mask = store.count ? b.and_masks(valid, t.value(gt(store.count, i))) : valid;
    const auto write = [&] {
      b.store(i == 0 ? pointers : b.offset(pointers, i), data[i], mask,
              size_of(store.tensor->type));
    };
    // A CPU's scatter takes as long with no lane as with all of them.
    const bool may_be_idle =
        store.count && t.target.has_vector_scatter() && mask && b.lanes_of(mask) > 1;
    may_be_idle ? b.branch(b.any(mask), write) : write();
  }
}

}  // namespace

void translate_store(Translation& t, const scheduler::Store& store) {
  const int lanes = lanes_in(t, store.offset);
  const int fields = static_cast<int>(store.values.size());
  Values data;
  for (const ir::Expr e : store.values) {
    data.push_back(t.b.splat(t.b.convert(t.value(e, e->type), memory_type(e->type)), lanes));
  }
  const Address address = address_of(t, store.tensor, {}, store.offset);
  if (t.uses.is_mutable(store.tensor)) t.scope.end_epoch();
  const Value valid = t.scope.valid_lanes(store.offset);
  const bool regular = t.b.lanes_of(address.pointer) == 1 && address.spacing == 0 && !store.count;
  if (regular && (lanes == 1 || address.stride.as_constant() == fields))
    return store_contiguous(t, store, address, data, valid);
  if (regular && fields == lanes) return store_transposed(t, address, data, valid);
  store_scattered(t, store, address, data, valid);
}

}  // namespace detfuse::codegen
