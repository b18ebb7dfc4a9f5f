#include <llvm/ADT/MapVector.h>

#include <bit>

#include "codegen/lowering.h"
#include "ir/core/builder.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::address_polynomial;
using scheduler::item_of;
using scheduler::kGroupLanes;
using scheduler::offset_of;

namespace {

/// At most this many neighbouring Reads are made as one.
constexpr int64_t kMaxRun = 8;

}  // namespace

bool is_foreign(const Tensor* tensor) {
  return tensor->parameter >= 0 || llvm::any_of(tensor->items, is_foreign);
}

std::pair<Expr, int64_t> Lowering::split_constant(Expr read) const {
  const Polynomial offset = address_polynomial(offset_of(read));
  Exprs operands(read->operands.begin(), read->operands.end());
  operands[operands.size() - 3] = (offset - Polynomial(offset.constant_term())).to_expr(context_);
  operands.back() = literal(read, 0);
  return {context_.make(Op::Read, read->type, operands, 0, read->tensor), offset.constant_term()};
}

void Lowering::find_runs(llvm::ArrayRef<Expr> nodes) {
  for (const Expr e : nodes) {
    if (!e.is(Op::Read)) continue;
    const auto [rest, constant] = split_constant(e);
    runs_[rest].insert(constant);
  }
}

Lowering::Record Lowering::record_of(Expr read) {
  const auto [rest, constant] = split_constant(read);
  const std::set<int64_t>& constants = runs_[rest];
  int64_t first = constant;
  while (constants.contains(first - 1)) --first;
  int fields = 1;
  while (fields <= kMaxRun && constants.contains(first + fields)) ++fields;
  if (fields > kMaxRun) return {offset_of(read), 1, 0};
  return {offset_of(rest) + first, fields, static_cast<int>(constant - first)};
}

Value Lowering::table_entry(const Tensor* list, Expr item, int64_t column) {
  const Value table = parameter(
      {.kind = Parameter::Kind::Address, .tensor = list, .type = {DType::Int64, 1, true}});
  // Whatever has become of the item's clamp, and in lanes that are masked off too.
  const Value row = value(item, DType::Int64);
  const Value safe =
      b_.select(b_.op(Below, {row, value(list->shape[0], DType::Int64)}), row, b_.like(row, 0));
  const Value pointer = b_.offset(b_.offset(table, b_.integer(column, DType::Int32)),
                                  b_.op(Mul, safe, ItemColumn::count(list->rank() - 1)));
  return b_.pure({.opcode = Load, .type = b_.type_of(safe), .operands = {pointer}, .imm = 8});
}

Value Lowering::base_of(const Tensor* tensor, Expr item) {
  const Type type{memory_type(tensor->type), 1, true};
  if (const Value local = locals_.lookup(tensor)) return local;
  if (tensor->kind == Tensor::Kind::InputList) {
    return b_.bitcast(table_entry(tensor, item, ItemColumn::kAddress), type);
  }
  if (tensor->kind != Tensor::Kind::Choice) {
    return parameter({.kind = Parameter::Kind::Address,
                      .tensor = tensor,
                      .type = type,
                      .written = written_.contains(tensor)});
  }
  Value base = base_of(tensor->items.back(), {});
  for (size_t i = tensor->items.size() - 1; i-- > 0;) {
    const Value picked = value(eq(item, i));
    base = b_.select(picked, base_of(tensor->items[i], {}), base);
  }
  return base;
}

/// Adds the terms from the outermost loop's inward, so that each step is hoisted as far as it can
/// be. The terms that differ between lanes come last, as one vector of indices.
Value Lowering::add_terms(Value pointer, const Polynomial& offset) {
  llvm::MapVector<Expr, Expr> factors;
  for (const Polynomial::Monomial& term : offset.terms()) {
    if (term.atoms.empty()) continue;
    Exprs moving;
    Expr fixed = context_.integer(1);
    for (const Expr atom : term.atoms) {
      if (atom->uniform) {
        fixed = fixed * atom;
      } else {
        moving.push_back(atom);
      }
    }
    llvm::stable_sort(moving, [&](Expr a, Expr b) { return depth_of(a) < depth_of(b); });
    Expr& factor = factors.insert({product(context_, moving), context_.integer(0)}).first->second;
    factor = factor + fixed * term.coefficient;
  }
  std::map<Depth, Expr> scalars;
  Expr vector = context_.integer(0);
  for (const auto& [moving, factor] : factors) {
    const Expr term = moving * factor;
    const Value lowered = value(term);
    Expr& sum = b_.lanes_of(lowered) > 1 ? vector : scalars[b_.depth_of(lowered)];
    sum = sum ? sum + term : term;
  }
  // A GPU adds one 32-bit index to an address in one instruction, and each further one in three.
  if (target_.is_cuda()) {
    Expr index = context_.integer(0);
    for (const auto& [depth, sum] : scalars) index = index + sum;
    // Shared memory has short addresses: no step on the way may leave it.
    if (b_.function()[pointer].opcode == Local)
      return b_.offset(pointer, value(index + vector + offset.constant_term()));
    scalars.clear();
    if (!(index + vector).equals(0)) pointer = b_.offset(pointer, value(index + vector));
    vector = context_.integer(0);
  }
  for (const auto& [depth, sum] : scalars) pointer = b_.offset(pointer, value(sum));
  if (offset.constant_term() != 0) {
    pointer = b_.offset(pointer, value(context_.integer(offset.constant_term())));
  }
  return vector.equals(0) ? pointer : b_.offset(pointer, value(vector));
}

Lowering::Address Lowering::address_of(const Tensor* tensor, Expr item, Expr offset) {
  const Value base = base_of(tensor, item);
  Polynomial position = address_polynomial(offset);
  Address address;
  for (const Expr var : offset->vars) {
    const Expr head = bindings_[var].head;
    const auto stride = head ? scheduler::stride_along(position, var) : std::nullopt;
    const auto is_scalar = [&](Expr atom) { return atom == var || b_.lanes_of(value(atom)) == 1; };
    if (!stride || b_.lanes_of(base) > 1 || !llvm::all_of(position.atoms(), is_scalar)) continue;
    address.stride = *stride;
    address.spacing = bindings_[var].spacing;
    position = position.split(var).second + *stride * Polynomial::atom(head);
  }
  address.pointer = add_terms(base, position);
  const int64_t multiple = is_foreign(tensor) ? 1 : multiple_of(position.to_expr(context_));
  address.alignment = std::min<int64_t>(multiple * size_of(tensor->type), 16);
  return address;
}

int Lowering::lanes_in(Expr offset) const {
  int lanes = 1;
  for (const Expr var : offset->vars)
    lanes = std::max(lanes, b_.lanes_of(bindings_.lookup(var).value));
  return lanes;
}

Value Lowering::lane_addresses(const Address& address, int lanes) {
  if (address.stride == Polynomial()) return b_.splat(address.pointer, lanes);
  const Expr stride = address.stride.to_expr(context_);
  const Expr reach = stride * std::max(lanes, lanes / kGroupLanes * address.spacing);
  watch(reach);
  const DType type = storage_type(reach);
  return b_.offset(address.pointer,
                   b_.op(Mul, {lane_steps(type, lanes, address.spacing), value(stride, type)}));
}

Value Lowering::read(Expr e) {
  const Access access(e);
  const Value wanted = access.mask.equals(1) ? Value() : value(access.mask);
  const Value mask = b_.both(wanted, valid_lanes(e->operands.drop_back()));
  Depth floor = pinned_.contains(e) ? statement_depth_ : 0;
  for (const Expr operand : e->operands.drop_back()) floor = std::max(floor, depth_of(operand));

  Value data = read_lanes(e, mask, floor);
  if (e->type == DType::Bool) data = b_.op(Ne, data, 0);
  const bool zero_fill = access.fill.is(Op::Const) && access.fill->imm == 0;
  if (!wanted || (zero_fill && b_.lanes_of(data) >= b_.lanes_of(wanted))) return data;
  return b_.select(wanted, data, value(access.fill, e->type));
}

Value Lowering::load_for(Expr read, Value pointer, int lanes, Value mask, int64_t alignment,
                         Depth floor) {
  Values operands{pointer};
  if (mask) operands.push_back(mask);
  return b_.pure({.opcode = Load,
                  .type = {memory_type(read->type), lanes},
                  .operands = operands,
                  .imm = alignment},
                 floor, changing_.contains(read->tensor) ? epoch_ : 0);
}

Value Lowering::read_lanes(Expr e, Value mask, Depth floor) {
  const int64_t size = size_of(e->type);
  const auto load = [&](Value pointer, int lanes, Value lanes_mask, int64_t alignment) {
    return load_for(e, pointer, lanes, lanes_mask, alignment, floor);
  };
  const auto mask_by = [&](int lanes, llvm::function_ref<int(int)> pick) {
    return mask && b_.lanes_of(mask) > 1 ? b_.shuffle({mask}, lanes, pick) : mask;
  };

  const Address address = address_of(e->tensor, item_of(e), offset_of(e));
  if (b_.lanes_of(address.pointer) > 1) return gather(e, address.pointer, mask, floor);
  const std::optional<int64_t> step = address.stride.as_constant();
  const int lanes = step == 0 ? 1 : lanes_in(offset_of(e));
  if (step == 0 && mask && b_.lanes_of(mask) > 1) {
    mask = b_.any(mask);
  }
  if (address.spacing != 0 && step != 0) {
    if (step != 1) return load(lane_addresses(address, lanes), lanes, mask, size);
    Values groups;
    for (int first = 0; first < lanes; first += kGroupLanes) {
      const Value skip = b_.integer(first / kGroupLanes * address.spacing, DType::Int32);
      groups.push_back(load(b_.offset(address.pointer, skip), kGroupLanes,
                            mask_by(kGroupLanes, [first](int i) { return first + i; }),
                            std::min(address.alignment, kGroupLanes * size)));
    }
    return b_.shuffle(groups, lanes, [](int i) { return i; });
  }
  if (step == 1) {
    if (!target_.is_cuda()) prefetch_for(e, address.pointer, lanes, floor);
    return load(address.pointer, lanes, mask, address.alignment);
  }
  if (step == -1) {
    const auto reversed = [lanes](int i) { return lanes - 1 - i; };
    const Value last = b_.offset(address.pointer, b_.integer(1 - lanes, DType::Int32));
    return b_.shuffle({load(last, lanes, mask_by(lanes, reversed), size)}, lanes, reversed);
  }

  // Where the kernel reads every field of a record, one access fetches them all.
  const Record record = record_of(e);
  const int fields = changing_.contains(e->tensor) ? 1 : record.fields;
  const bool packs =
      step == 0 && target_.is_cuda() && std::has_single_bit(unsigned(fields)) && fields >= 4;
  if (fields > 1 && (step == fields || packs)) {
    const Address start = address_of(e->tensor, item_of(e), record.offset);
    const Value all =
        load(start.pointer, lanes * fields,
             mask_by(lanes * fields, [fields](int i) { return i / fields; }), start.alignment);
    return b_.shuffle({all}, lanes, [&](int i) { return i * fields + record.field; });
  }
  // What lies between two elements is in their allocation, so a short stride needs no gather.
  if (!target_.is_cuda() && step > 1 && step <= kMaxRun && lanes >= 8 &&
      (!mask || b_.lanes_of(mask) == 1)) {
    const int stride = static_cast<int>(*step);
    const int last = (lanes - 1) * stride + 1 - lanes;
    Values parts;
    for (int part = 0; part < stride; ++part) {
      const Value start = b_.integer(std::min(part * lanes, last), DType::Int32);
      parts.push_back(load(b_.offset(address.pointer, start), lanes, mask, size));
    }
    const int whole = (stride - 1) * lanes;
    return b_.shuffle(parts, lanes, [&](int i) {
      return i * stride < whole ? i * stride : i * stride - last + whole;
    });
  }
  return load(lane_addresses(address, lanes), lanes, mask, size);
}

void Lowering::write(Value pointer, Value data, Value mask, int64_t alignment) {
  Values operands{pointer, data};
  if (mask) operands.push_back(mask);
  b_.effect(Store, {}, operands, alignment);
}

void Lowering::lower(const scheduler::Store& store) {
  const int lanes = lanes_in(store.offset);
  const int fields = static_cast<int>(store.values.size());
  Values data;
  for (const Expr e : store.values) {
    data.push_back(b_.splat(b_.convert(value(e, e->type), memory_type(e->type)), lanes));
  }
  const Address address = address_of(store.tensor, {}, store.offset);
  if (changing_.contains(store.tensor)) ++epoch_;
  const Value valid = valid_lanes(store.offset);
  const bool affine = b_.lanes_of(address.pointer) == 1 && address.spacing == 0;

  if (affine && !store.count && (lanes == 1 || address.stride.as_constant() == fields)) {
    const int total = lanes * fields;
    const Value woven = fields == 1 ? data[0] : b_.shuffle(data, total, [&](int i) {
      return i % fields * lanes + i / fields;
    });
    const int bytes = total * size_of(store.tensor->type);
    if (store.nontemporal && !store.nontemporal.equals(0) && !valid &&
        bytes % target_.vector_bytes == 0) {
      streams_ = true;
      b_.effect(StreamingStore, {}, {address.pointer, woven, value(store.nontemporal)},
                target_.vector_bytes);
      return;
    }
    const Value mask =
        valid && fields > 1 ? b_.shuffle({valid}, total, [&](int i) { return i / fields; }) : valid;
    return write(address.pointer, woven, mask, address.alignment);
  }
  if (affine && !store.count && fields == lanes) return store_transposed(address, data, valid);
  const Value pointers = lane_addresses(address, lanes);
  for (int i = 0; i < fields; ++i) {
    write(i == 0 ? pointers : b_.offset(pointers, b_.integer(i, DType::Int32)), data[i],
          store.count ? b_.both(valid, value(gt(store.count, i))) : valid,
          size_of(store.tensor->type));
  }
}

/// Swaps ever smaller blocks across the diagonal, which takes one shuffle a row at each size.
void Lowering::store_transposed(const Address& address, Values rows, Value valid) {
  const int side = static_cast<int>(rows.size());
  for (int block = side / 2; block > 0; block /= 2) {
    for (int upper = 0; upper < side; ++upper) {
      if ((upper & block) != 0) continue;
      const Values pair{rows[upper], rows[upper + block]};
      rows[upper] =
          b_.shuffle(pair, side, [&](int i) { return (i & block) != 0 ? side + i - block : i; });
      rows[upper + block] =
          b_.shuffle(pair, side, [&](int i) { return (i & block) != 0 ? side + i : i + block; });
    }
  }
  const Value stride = value(address.stride.to_expr(context_), DType::Int64);
  Value pointer = address.pointer;
  for (int i = 0; i < side; ++i) {
    const auto put = [&] { write(pointer, rows[i], {}, size_of(b_.type_of(rows[i]).element)); };
    if (valid) {
      b_.branch(b_.lane(valid, i), put);
    } else {
      put();
    }
    pointer = b_.offset(pointer, stride);
  }
}

}  // namespace detfuse::codegen
