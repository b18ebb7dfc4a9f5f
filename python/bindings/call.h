#pragma once

#include <llvm/ADT/SmallVector.h>

#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "python/bindings/guard.h"
#include "python/bindings/interop.h"
#include "python/bindings/tensors.h"
#include "runtime/pipeline.h"

namespace detfuse::python {

/// What a padded call gives Python to raise its failure with.
struct Check {
  std::function<void()> run;
};

/// The arguments of a call as its backward pass needs them. It holds no memory: the arrays whose
/// elements are read go to autograd, which saves them, and only the sizes of the others stay here.
struct Kept {
  struct Sizes {
    DType dtype;
    llvm::SmallVector<int64_t, 4> shape;
  };
  /// Nothing for the next of the saved arrays.
  using Item = std::optional<Sizes>;
  std::vector<std::variant<Item, std::vector<Item>, int64_t, double>> parameters;
};

/// The arguments of one call from Python, taken apart into leaves, which a pipeline receives, and
/// a key that holds all else that a trace may depend on.
///
/// The key lists the arguments in prefix order. A container is its type, then its length or its
/// keys. A static value is the pair of its type and itself. A leaf is an int that encodes its
/// dtype, rank, device and library. A subclass of list or dict comes after None and the dict of its
/// attributes.
class Call {
 public:
  Call(const nb::tuple& args, const nb::dict& kwargs);
  /// The call of `backward.pipeline`, from what `keep` gave and the gradients of
  /// `backward.outputs`. It has no key.
  Call(const Backward& backward, const Kept& kept, const nb::tuple& saved, const nb::list& grads);

  nb::tuple key() const;

  /// Each as a Buffer, a list of them, an int or a float. The memory may not outlive the call.
  nb::list leaves() const;

  std::optional<int> device() const {
    return device_ ? std::optional(number_of(*device_)) : std::nullopt;
  }

  bool gives_tensors() const { return result_kind_ == Kind::Torch; }

  /// The library that results are to be of.
  Kind result_kind() const { return result_kind_; }

  /// What the caller gave for a leaf: an array, a list of them, a number or another object.
  nb::object given(size_t leaf) const;

  /// See `Guard::run`.
  nb::object test(const Guard& guard, nb::handle function) const {
    return guard.run(function, [this](size_t leaf) { return given(leaf); });
  }

  /// An array of any library, as a result of this call.
  nb::object as_result(const Buffer& buffer) const {
    return export_array(buffer.array, result_kind_);
  }

  /// What the caller gave for each of the pipeline's parameters: an array, a list of them or a
  /// number. `captured` is what `bind` last got.
  nb::list parameters(const nb::tuple& captured) const;

  /// Arranges the arguments as a trace takes them, and says whether its pipeline accepts them.
  /// `lengths` has an entry for each leaf, or none at all: a list of arrays with an entry other
  /// than 0 must have that length, and is passed item by item. `captured` arrays and numbers
  /// come last, and arrays on the host are copied to `device`, where the call runs.
  bool bind(const Pipeline& pipeline, const nb::tuple& lengths, const nb::tuple& captured,
            int device_number);

  nb::tuple run(const Pipeline& pipeline, bool defer_checks);

  /// The members of `Padded`. Each length is its output's position, its axis and its value.
  nb::object run_padded(const Pipeline& pipeline) const;

  Plan explain(const Pipeline& pipeline, std::string_view target, bool padded) const;

  /// Whether autograd is to follow an argument, or an array that `bind` last added.
  bool needs_gradient() const;

  /// The positions of the parameters that autograd is to follow, and their tensors, as two tuples.
  nb::tuple followed() const;

  /// A `Kept`, and the list of the caller's arrays that `backward` reads; without one, all of them.
  nb::tuple keep(const Backward* backward) const;

  /// The device of the call, if some array is another library's or was copied there; else nothing.
  std::optional<int> device_if_mixed() const;

 private:
  /// One of the caller's arrays.
  struct Given {
    /// Null where only its sizes were kept.
    nb::object object;
    bool is_followed = false;
    /// Whether it is another library's, or was copied to the call's device.
    bool is_foreign = false;
  };

  std::span<const Argument> arguments() const { return is_spread_ ? spread_ : leaves_; }
  nb::tuple export_all(std::vector<Array> arrays) const;
  bool spread(const nb::tuple& lengths);

  int64_t code_of(const Array& array, bool in_list) const;
  void remember(nb::handle object, Kind kind);
  Array take(nb::handle object, Kind kind);
  Array take_argument(nb::handle object, Kind kind);
  Argument take_captured(nb::handle object);

  void add(nb::handle object, int depth);
  void add_leaf(int64_t code, Argument leaf);
  void add_array(Array array);
  void add_int(nb::handle object);
  void add_number(nb::handle object, int64_t code, Argument value);
  void add_object(nb::handle object);
  void add_container(nb::handle container, nb::object contents);
  void add_attributes(nb::handle container, int depth);
  void add_items(const nb::tuple& items, int depth);
  void add_list(nb::handle list, int depth);
  void add_dict(nb::handle dict, int depth);

  llvm::SmallVector<nb::object, 24> tokens_;
  /// The first `leaf_count_` are the leaves. What `bind` has added may follow.
  std::vector<Argument> leaves_;
  size_t leaf_count_ = 0;
  /// The arrays in order, likewise. They keep the memory of tensors alive.
  llvm::SmallVector<Given, 16> arrays_;
  size_t array_count_ = 0;
  /// Those of `add_object`, and numbers of other types than Python's own, each with its leaf.
  std::vector<std::pair<size_t, nb::object>> other_objects_;
  TensorReader tensors_;
  /// That of the first array.
  std::optional<Device> device_;
  Kind result_kind_ = Kind::NumPy;
  CallOptions options_{.return_early = true};
  /// Whether the pipeline takes `spread_` rather than `leaves_`.
  bool is_spread_ = false;
  std::vector<Argument> spread_;
};

}  // namespace detfuse::python
