// The tests of this folder share these pipelines, so that few kernels are compiled.
#pragma once

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {

/// table[at], which has a run-time check.
inline Pipeline look_up() {
  Graph graph("look_up");
  const Value table = graph.input("table", DType::Float32, {kAny});
  return graph.compile({table(graph.input("at", DType::Int64, {kAny}))});
}

/// The positions and the values of what is positive in table[at]: a check, and a size from data.
inline Pipeline positives() {
  Graph graph("positives");
  const Value table = graph.input("table", DType::Float32, {kAny});
  const Value at = graph.input("at", DType::Int64, {kAny});
  const Value values = table(at);
  const Value mask = values > 0;
  return graph.compile({at(mask), values(mask)});
}

/// The items of a list end to end, which kernels find through a table.
inline Pipeline joined() {
  Graph graph("joined");
  return graph.compile({cat(graph.input_list("items", DType::Float32, {kAny}))});
}

/// With enough empty items after these that a CUDA call uploads the list's table.
inline std::vector<Array> uploaded(std::vector<Array> items) {
  const Array& last = items.back();
  items.resize(17, Array(last.data(), last.dtype(), {0}, {}, last.device(), {}, last.stream()));
  return items;
}

inline const Array kTable = floats({4}, {-1, 10, 20, -3});

inline std::vector<Argument> frame(const std::vector<int64_t>& at, Device device,
                                   Stream stream = {}) {
  return {kTable.to(device, stream), longs({std::ssize(at)}, at).to(device, stream)};
}

inline Array host(const Array& array) { return array.to(Device::cpu()); }

/// What a caller provides for a prepared pipeline.
struct Room {
  Room(const Prepared& prepared, Device device, Stream stream = {})
      : workspace(Array::empty(DType::UInt8, {prepared.workspace_bytes()}, device, stream)) {
    for (const auto& [dtype, shape] : prepared.outputs()) {
      outputs.push_back(Array::empty(dtype, shape, device, stream));
    }
  }
  std::vector<Array> outputs;
  Array workspace;
};

/// `result` is that of `positives`, and found `positions` among `capacity` entries.
inline void expect_found(const Padded& result, std::vector<double> positions, int64_t capacity) {
  EXPECT_NO_THROW(result.check());
  EXPECT_TRUE(holds(host(result.status), {}, {0}));
  ASSERT_EQ(result.lengths.size(), 2);
  for (size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(result.lengths[i].output, i);
    EXPECT_EQ(result.lengths[i].axis, 0);
    EXPECT_TRUE(holds(host(result.lengths[i].value), {}, {static_cast<double>(positions.size())}));
  }
  std::vector<double> values(capacity, 0);
  for (size_t i = 0; i < positions.size(); ++i) values[i] = 10 * positions[i];
  positions.resize(capacity, -1);
  EXPECT_TRUE(holds(host(result.outputs[0]), {capacity}, positions));
  EXPECT_TRUE(holds(host(result.outputs[1]), {capacity}, values));
}

}  // namespace detfuse::test
