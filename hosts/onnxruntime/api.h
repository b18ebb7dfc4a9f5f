#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>

#include "hosts/onnxruntime/abi.h"

namespace detfuse::ort {

/// What goes back to ONNX Runtime as a status.
struct Failure : std::runtime_error {
  Failure(ErrorCode kind, const std::string& message) : std::runtime_error(message), code(kind) {}
  ErrorCode code;
};

/// Calls the functions of one ONNX Runtime. A process may hold several.
class Api {
 public:
  explicit Api(const OrtApi* table) : table_(table) {}

  template <class Result, class... Parameters>
  Result call(Entry<Result, Parameters...> entry,
              std::type_identity_t<Parameters>... arguments) const {
    return reinterpret_cast<Result (*const*)(Parameters...)>(table_)[entry.slot](arguments...);
  }

  /// Throws Failure in place of a status.
  template <class... Parameters>
  void check(Fallible<Parameters...> entry, std::type_identity_t<Parameters>... arguments) const {
    if (const auto status = own(call(entry, arguments...), ReleaseStatus))
      throw Failure(kFail, call(GetErrorMessage, status.get()));
  }

  /// `check` for a function whose last parameter is where it puts its result.
  template <class... Parameters, class... Arguments>
  auto get(Fallible<Parameters...> entry, Arguments... arguments) const {
    using Last = std::tuple_element_t<sizeof...(Arguments), std::tuple<Parameters...>>;
    std::remove_pointer_t<Last> result{};
    check(entry, arguments..., &result);
    return result;
  }

  template <class Object>
  struct Release {
    void operator()(Object* object) const { Api(table).call(entry, object); }
    const OrtApi* table = nullptr;
    Entry<void, Object*> entry{};
  };
  template <class Object>
  using Owned = std::unique_ptr<Object, Release<Object>>;
  template <class Object>
  Owned<Object> own(Object* object, Entry<void, Object*> release) const {
    return {object, {table_, release}};
  }

  /// Runs `body` for ONNX Runtime, which must see no exception.
  template <class Body>
  OrtStatus* status_of(Body body) const noexcept {
    try {
      body();
      return nullptr;
    } catch (const Failure& failure) {
      return call(CreateStatus, failure.code, failure.what());
    } catch (const std::exception& error) {
      return call(CreateStatus, kFail, error.what());
    }
  }

 private:
  const OrtApi* table_;
};

}  // namespace detfuse::ort
