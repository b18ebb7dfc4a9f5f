#include "ir/core/program.h"
#include "ir/core/rewrite.h"
#include "scheduler/cpu/item_loops.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// The most elements in a block's box. Its tiles then stay in the second cache.
constexpr int64_t kMostBoxElements = 32768;
/// Along axes that pass through, a box grows until it has about this many elements and items.
constexpr int64_t kBoxWork = 4096;
/// Along the last axis it should span a cache line of the items, and must span a fair part of one.
constexpr int64_t kUsualRun = 16;
constexpr int64_t kLeastRun = 4;
/// To visit an item in vain costs as much as to clear, store and read back this many elements.
constexpr int64_t kVisitCost = 4;
/// To mend one element costs as much as to gather this many.
constexpr int64_t kMendingCost = 16;

/// Notes that `kernel` also computes `scatter`.
void add_scatter(Kernel& kernel, const Group& scatter) {
  std::vector<const Tensor*>& stages = kernel.stages;
  llvm::append_range(stages, scatter.stages);
  llvm::sort(stages, [](const Tensor* a, const Tensor* b) { return a->id < b->id; });
  stages.erase(std::unique(stages.begin(), stages.end()), stages.end());
  kernel.work = kernel.work + cast(count_of(scatter.context(), scatter.axes), DType::Float64) * 4;
  kernel.guards_stores = true;
}

class BoxScatter {
 public:
  BoxScatter(const Group& consumer, llvm::ArrayRef<const Group*> scatters, Setting& setting)
      : consumer_(consumer), scatters_(scatters), setting_(setting), context_(setting.context) {
    for (const Group* scatter : scatters) loops_.emplace_back(*scatter, setting);
    choose_extents();
  }

  /// Each box along the other axes visits all the items. That must cost less than the passes over
  /// memory that it saves.
  Expr pays() const {
    const auto real = [](Expr e) { return cast(e, DType::Float64); };
    Expr visits = context_.integer(1);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      if (!passes_through(axis)) visits = visits * ceil_div(size(axis), extents_[axis]);
    }
    Expr pays =
        le(real(visits - 1) * real(items()) * kVisitCost, real(count_of(context_, consumer_.axes)));
    const size_t last = extents_.size() - 1;
    if (passes_through(last)) pays = pays & ge(extents_[last], min(size(last), kLeastRun));
    for (const ItemLoops& loops : loops_) pays = pays & eq(loops.parts(), 1);
    return pays;
  }

  /// `check` may be null: see `find_index_check`.
  std::vector<Kernel> kernels(const Epilogue* check) {
    Exprs grid;
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      const Pieces pieces(consumer_.indices[axis], extents_[axis]);
      grid.push_back(pieces.piece);
      box_.push_back({pieces.begin, pieces.end});
    }
    kernel_ = new_kernel(consumer_, grid, 1);
    // Buffers are planned for the most that a count can be, and fewer elements can take more boxes.
    const Expr blocks = kernel_.blocks();
    if (check && counts_needed(blocks) == 0)
      misses_ = context_.buffer("misses", DType::Int32, blocks);
    for (size_t i = 0; i < scatters_.size(); ++i) scatter_into_tile(i);
    write_box();
    kernel_.description = "scatter: in item order, into a box of the result in local memory";
    std::vector<Kernel> kernels;
    kernels.push_back(std::move(kernel_));
    if (misses_) kernels.push_back(check_kernel(*check));
    return kernels;
  }

 private:
  Expr size(size_t axis) const { return max(consumer_.indices[axis][1], 0); }
  bool passes_through(size_t axis) const {
    return llvm::all_of(loops_, [axis](const ItemLoops& l) { return l.passes_through(axis); });
  }
  Expr items() const {
    Expr count = context_.integer(0);
    for (const Group* scatter : scatters_) count = count + count_of(context_, scatter->axes);
    return count;
  }

  /// The axes that do not pass through get the room first, since cutting one repeats work.
  void choose_extents() {
    const size_t rank = consumer_.indices.size();
    extents_.resize(rank);
    Expr room = context_.integer(kMostBoxElements);
    const auto take = [&](size_t axis, Expr wanted) {
      extents_[axis] = context_.named(max(1, min(min(size(axis), wanted), room)));
      room = context_.named(room / extents_[axis]);
    };
    Expr lines = context_.integer(1);
    Expr elements = lines;
    for (size_t axis = rank; axis-- > 0;) {
      if (passes_through(axis)) {
        lines = lines * size(axis);
      } else {
        take(axis, room);
        elements = elements * extents_[axis];
      }
    }
    Expr wanted = kBoxWork / (elements + items() / max(lines, 1));
    for (size_t axis = rank; axis-- > 0;) {
      if (!passes_through(axis)) continue;
      take(axis, axis + 1 < rank ? wanted : max(wanted / kUsualRun, 1) * kUsualRun);
      wanted = context_.named(wanted / extents_[axis]);
    }
  }

  /// Where the element at `indices` is in a tile.
  Expr slot(llvm::ArrayRef<Expr> indices) const {
    Exprs within;
    for (size_t axis = 0; axis < indices.size(); ++axis)
      within.push_back(indices[axis] - box_[axis].begin);
    return ravel(context_, within, extents_);
  }

  void scatter_into_tile(size_t number) {
    const Group& scatter = *scatters_[number];
    const ItemLoops& loops = loops_[number];
    const Tensor* tile = setting_.add_local(kernel_, scatter.stage->type, kMostBoxElements);
    const Expr element = context_.axis(tile->shape[0]);
    kernel_.body.emplace_back(serial_loop(element, element[0], product(context_, extents_),
                                          setting_.cpu_lanes(),
                                          {Store{tile, element, {loops.start()}, {}}}));
    Statements on_miss;
    if (misses_ && number == 0) {
      const auto note = [&](int64_t found) {
        return Store{misses_, kernel_.block, {context_.integer(found, DType::Int32)}, {}};
      };
      kernel_.body.emplace_back(note(0));
      on_miss.emplace_back(note(1));
    }
    const auto update = [&](llvm::ArrayRef<Expr> at) {
      return Statements{loops.update(tile, slot(at))};
    };
    llvm::append_range(kernel_.body, loops.within(box_, update, {}, std::move(on_miss)));
    add_scatter(kernel_, scatter);
  }

  /// Uniform: whether just one block meets each item of the first Scatter, so that an item misses
  /// its box only if it is out of range.
  Expr misses_only_strays() const {
    const Group& scatter = *scatters_[0];
    const ScatterParts parts(scatter.values, extents_.size());
    Expr meets = gt(count_of(context_, consumer_.axes), 0);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      const Expr own = scatter.stage->shape[axis];
      meets =
          meets & (loops_[0].passes_through(axis) ? le(parts.indices[axis][1], min(size(axis), own))
                                                  : ge(extents_[axis], max(size(axis), own)));
    }
    return meets;
  }

  /// Unless an item has missed its box, all terms of the search are equal, and it takes just one.
  Kernel check_kernel(const Epilogue& check) const {
    const Expr count = check.position[1];
    const Expr block = context_.axis(misses_->shape[0]);
    const Expr any = reduce(Combiner::Max, block, ne(read(misses_, block), 0));
    const Expr searched = context_.axis(count + 1);
    const Expr position = context_.axis(searched);
    Rewriter shorten(context_, [&](Expr e, Rewriter&) {
      if (!e.is(Op::Result) || e[0][0] != check.position) return Expr();
      return reduce(Combiner::Min, position,
                    substitute(terms_of(e[0])[0].value, check.position, position));
    });
    const Group& group = check.group;
    const LoopNest nest(group, setting_.flatten(shorten(group.values)), setting_.layouts);
    const Expr word = nest.axes[0];
    Kernel kernel = new_kernel(group, context_.integer(1), 1);
    kernel.body = {Let{searched, select(any, count, min(count, 1))},
                   serial_loop(word, word[0], word[1], 1, nest.statements())};
    kernel.when = misses_only_strays();
    kernel.work = cast(block[1], DType::Float64);
    kernel.role = Kernel::Role::Check;
    kernel.description = "one thread, which reads the indices only if the scatter met a bad one";
    return kernel;
  }

  void write_box() {
    Rewriter to_tiles(context_, [&](Expr e, Rewriter& self) {
      for (size_t i = 0; e.is(Op::Read) && i < scatters_.size(); ++i) {
        if (e->tensor != scatters_[i]->stage) continue;
        const Expr element = read(kernel_.locals[i], slot(consumer_.indices));
        return select(self(Access(e).mask), element, self(Access(e).fill));
      }
      return Expr();
    });
    LoopNest nest(consumer_, to_tiles(setting_.flatten(consumer_.values)), setting_.layouts);
    for (Store& store : nest.stores) store.nontemporal = outgrows_cache(store.tensor, setting_);
    Statements body = nest.statements();
    for (size_t axis = box_.size(); axis-- > 0;) {
      const Expr var = consumer_.indices[axis];
      const bool innermost = !nest.axes.empty() && var == nest.axes.back();
      body = {serial_loop(var, box_[axis].begin, box_[axis].end,
                          innermost ? setting_.cpu_lanes() : 1, std::move(body))};
    }
    llvm::append_range(kernel_.body, body);
  }

  const Group& consumer_;
  llvm::ArrayRef<const Group*> scatters_;
  Setting& setting_;
  Context& context_;
  std::vector<ItemLoops> loops_;
  /// Uniform: a box's size along each axis of the result.
  Exprs extents_;
  std::vector<AxisRange> box_;
  Kernel kernel_;
  /// If set, whether each block has met an item that missed its box.
  const Tensor* misses_ = nullptr;
};

/// Whether `group` loads from where `table` says, as it does to fetch the last item's value.
bool gathers_by(const Group& group, const Tensor* table) {
  const auto is_entry = [table](Expr e) { return e.is(Op::Load) && e->tensor == table; };
  return llvm::any_of(nodes_of(group.values), [&](Expr e) {
    return e.is(Op::Load) && llvm::any_of(nodes_of(Access(e).indices), is_entry);
  });
}

/// The consumer as it is where no item lands.
Kernel untouched_kernel(Group consumer, const Tensor* table, Expr start, Setting& setting) {
  Rewriter untouched(setting.context, [&](Expr e, Rewriter& self) {
    if (!e.is(Op::Load) || e->tensor != table) return Expr();
    return select(self(Access(e).mask), start, self(Access(e).fill));
  });
  consumer.values = untouched(consumer.values);
  return elementwise_kernel(consumer, setting);
}

/// Three passes over the items clear their elements of the Scatter, combine them, and compute the
/// consumer's elements there. The rest of the Scatter is never touched.
Kernel mending_kernel(const Group& consumer, const Group& scatter, const ItemLoops& items,
                      const Setting& setting) {
  Context& context = setting.context;
  const Tensor* table = scatter.stage;
  std::vector<AxisRange> box;
  for (const Expr axis : consumer.indices) box.push_back({axis[0], axis[1]});
  const LoopNest nest(consumer, setting.flatten(consumer.values), setting.layouts);
  Kernel kernel = new_kernel(consumer, context.integer(1), 1);
  const auto pass = [&](ItemLoops::Visit visit) {
    llvm::append_range(kernel.body, items.within(box, visit));
  };
  pass([&](llvm::ArrayRef<Expr> at) {
    return Statements{Store{table, ravel(context, at, table->shape), {items.start()}, {}}};
  });
  pass([&](llvm::ArrayRef<Expr> at) {
    return Statements{items.update(table, ravel(context, at, table->shape))};
  });
  pass([&](llvm::ArrayRef<Expr> at) {
    Statements stores = nest.statements();
    rewrite_all(stores, [&](Expr e) { return substitute(e, consumer.indices, at); });
    return stores;
  });
  add_scatter(kernel, scatter);
  kernel.description = "scatter: mends the elements that items reach";
  return kernel;
}

}  // namespace

Outcome fused_scatter(const Request& request, llvm::ArrayRef<const Group*> scatters) {
  const Group& consumer = request.group;
  Setting& setting = request.setting;
  if (scatters.size() == 1 && gathers_by(consumer, scatters[0]->stage)) {
    const Group& scatter = *scatters[0];
    const Expr few = le(count_of(setting.context, scatter.axes),
                        count_of(setting.context, consumer.axes) / kMendingCost);
    return request.accept_if(few, "its items reach many elements", [&](Expr) {
      const ItemLoops items(scatter, setting);
      return std::vector{untouched_kernel(consumer, scatter.stage, items.start(), setting),
                         mending_kernel(consumer, scatter, items, setting)};
    });
  }
  BoxScatter boxes(consumer, scatters, setting);
  return request.accept_if(boxes.pays(), "its items are too many to visit again for each box",
                           [&](Expr) { return boxes.kernels(request.epilogue); });
}

}  // namespace detfuse::scheduler::cpu
