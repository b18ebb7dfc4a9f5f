#pragma once

#include <array>

#include "csrc/saved/function.h"
#include "csrc/saved/json.h"

/// The reader of records. python/detfuse/_calls/encoding.py writes them.
///
/// This is a stored format: every later version must replay what an earlier one wrote. So the ops
/// of csrc/table/ keep their names and arguments, or replay.cpp learns to translate them.
///
/// A record is `v<version>:<label>:<payload>`. The label is for people. The payload is JSON,
/// deflated and in base64, so it has a checksum, and users' text cannot break out of code that
/// quotes it:
///
///     name         of the function
///     checks       "immediate" or "deferred"
///     parameters   [name, kind, rank, value] for each. Only files have the kind "list"
///     steps        see python/detfuse/_tracing/journal.py
///     outputs      [value, rank] for each
namespace detfuse::saved {

inline constexpr int64_t kRecordVersion = 1;
/// In the order of Function::Parameter::Kind.
inline constexpr std::array<std::string_view, 5> kKindNames{"tensor", "list", "integer", "real",
                                                            "size"};

/// Its steps are well formed and name known ops. Only a replay shows whether they make sense.
struct Record {
  explicit Record(std::string_view record);

  /// What it was read from.
  std::string text;
  std::string name;
  bool defers_checks = false;
  std::vector<Function::Parameter> parameters;
  std::vector<Function::Result> results;
  /// The numbers by which the steps know each of those.
  std::vector<int64_t> parameter_values;
  std::vector<int64_t> result_values;
  Json::List steps;
};

/// The payload of a record, as text.
std::string json_of(std::string_view record);

}  // namespace detfuse::saved
