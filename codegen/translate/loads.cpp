#include "codegen/translate/loads.h"

#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::item_of;
using scheduler::offset_of;

namespace {

ReadAccess locate(Translation& t, Expr e, Value mask) {
  Depth floor = t.uses.is_pinned(e) ? t.scope.statement_depth() : 0;
  for (const Expr operand : e->operands.drop_back())
    floor = std::max(floor, t.scope.depth_of(operand));
  const Address address = address_of(t, e->tensor, item_of(e), offset_of(e));
  const std::optional<int64_t> step = address.stride.as_constant();
  const int lanes = step == 0 ? t.b.lanes_of(address.pointer) : lanes_in(t, offset_of(e));
  // One element is loaded for all lanes if any of them wants it.
  if (lanes == 1 && mask && t.b.lanes_of(mask) > 1) mask = t.b.any(mask);
  return {e, address, step, lanes, mask, {floor, t.scope.epoch_of(e->tensor)}};
}

Value load_elements(Translation& t, const ReadAccess& read) {
  if (const Value selected = t.selector.select_load(t, read)) return selected;
  const Address& address = read.address;
  const int64_t size = size_of(read.expr->type);
  const auto load = [&](Value pointer, int64_t alignment) {
    return t.b.load(pointer, read.lanes, read.mask, alignment, read.place);
  };
  if (read.step == 0) return load(address.pointer, size);
  if (address.spacing != 0) return load(lane_addresses(t, address, read.lanes), size);
  if (read.step == 1) return load(address.pointer, address.alignment);
  if (read.step > 1) {
    const Record record = loadable_record(t, read);
    if (read.step == record.fields) return load_field(t, read, record);
  }
  return t.b.load(StridedLoad, {address.pointer, stride_value(t, address, read.lanes)}, read.lanes,
                  read.mask, 0, read.place);
}

}  // namespace

Value translate_read(Translation& t, Expr read) {
  const Access access(read);
  const Value wanted = access.mask.equals(1) ? Value() : t.value(access.mask);
  const Value mask = t.b.and_masks(wanted, t.scope.valid_lanes(read->operands.drop_back()));
  Value data = load_elements(t, locate(t, read, mask));
  if (read->type == DType::Bool) data = t.b.op(Ne, data, 0);
  const bool zero_fill = access.fill.is(Op::Const) && access.fill->imm == 0;
  if (!wanted || (zero_fill && t.b.lanes_of(data) >= t.b.lanes_of(wanted))) return data;
  return t.b.select(wanted, data, t.value(access.fill, read->type));
}

Record loadable_record(const Translation& t, const ReadAccess& read) {
  if (t.uses.is_mutable(read.expr->tensor)) return {offset_of(read.expr)};
  return t.records.record_of(read.expr);
}

Value load_field(Translation& t, const ReadAccess& read, const Record& record) {
  const int fields = record.fields;
  const Address start = address_of(t, read.expr->tensor, item_of(read.expr), record.offset);
  const Value mask =
      t.b.shuffle_mask(read.mask, read.lanes * fields, [&](int i) { return i / fields; });
  const Value all = t.b.load(start.pointer, read.lanes * fields, mask, start.alignment, read.place);
  return t.b.shuffle({all}, read.lanes, [&](int i) { return i * fields + record.field; });
}

}  // namespace detfuse::codegen
