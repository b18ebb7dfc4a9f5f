#pragma once

#include "csrc/saved/container.h"
#include "csrc/saved/function.h"
#include "csrc/saved/record.h"

namespace detfuse {

/// Its public members are set while it is made, and never change afterwards.
class Function::State {
 public:
  /// A host array that has sizes and strides, and an address at which there is no memory.
  static Array stand_in(DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides);

  /// Takes all but `file` and `examples` from a record, whose last parameters are `captured`.
  void adopt(saved::Record read, std::vector<Array> captured_arrays = {});

  /// A call's arguments as the pipelines take them. They are `given` itself, or lie in `storage`.
  std::span<const Argument> complete(std::span<const Argument> given, const CallOptions& options,
                                     std::vector<Argument>& storage);
  /// The captured arrays on a device. They last as long as this does.
  const std::vector<Array>& captured_on(Device device, Stream stream);
  /// A kept pipeline that accepts complete arguments, or else a new one for them.
  Pipeline pipeline_for(std::span<const Argument> arguments);
  /// The same, but always new, and not kept.
  Pipeline trace(std::span<const Argument> arguments) const;

  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
  bool defers_checks = false;
  Tracer tracer;

  /// What `tracer` replays, if it is a record's.
  std::shared_ptr<const saved::Record> record;
  std::vector<Array> captured;
  std::optional<saved::Contents> file;
  std::vector<Argument> examples;
  /// The file's, for every pipeline. Null if it has none, and empty if they are not trusted.
  std::shared_ptr<const std::string> kernels;
  /// The pipeline for `examples`, which serves every call that it accepts.
  std::optional<Pipeline> first;

 private:
  struct Copies {
    Device device;
    std::vector<Array> arrays;
  };

  /// It is replaced whole, so a call needs the lock only to fetch it.
  std::shared_ptr<const std::vector<Pipeline>> latest_;
  std::vector<std::unique_ptr<const Copies>> copies_;
};

}  // namespace detfuse
