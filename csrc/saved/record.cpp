#include "csrc/saved/record.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <set>

#include "csrc/saved/compression.h"
#include "csrc/saved/limits.h"
#include "csrc/table/table.h"
#include "ir/core/tensor.h"

namespace detfuse::saved {
namespace {

/// LLVM 14 only encodes.
std::string from_base64(llvm::StringRef text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char letter : text.rtrim('=')) {
    const size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) damaged("its record is not in base64");
    bits = bits << 6 | static_cast<uint32_t>(digit);
    count += 6;
    if (count >= 8) bytes.push_back(static_cast<char>(bits >> (count -= 8)));
  }
  return bytes;
}

const std::string& name_in(const Json& item) {
  require_at_most(item.text().size(), kMaxNameBytes, "bytes in one name");
  return item.text();
}

int64_t rank_in(const Json& item) {
  const int64_t rank = item.integer();
  if (rank < 0 || rank > int64_t{ir::kMaxRank}) damaged("a rank is " + std::to_string(rank));
  return rank;
}

Function::Parameter::Kind kind_in(const Json& item) {
  const auto* const found = std::ranges::find(kKindNames, item.text());
  if (found == kKindNames.end())
    damaged("a parameter is of the unknown kind " + excerpt(item.text()));
  return static_cast<Function::Parameter::Kind>(found - kKindNames.begin());
}

/// `count` is of the steps so far, those in bodies too.
void check_steps(const Json& steps, size_t& count) {
  static const std::vector<std::string_view> kOps = table::names();
  for (const Json& step : steps.list()) {
    require_at_most(++count, kMaxSteps, "steps");
    if (step.list().empty()) damaged("a step is empty");
    const std::string& kind = step.list()[0].text();
    if (kind == "require" || kind == "number" || kind == "dtype") {
      step.list(3);
      continue;
    }
    if (kind != "apply") damaged("it has the unknown step " + excerpt(kind));
    const std::string_view op = step.list(4)[1].text();
    if (!std::ranges::binary_search(kOps, op)) damaged("it has the unknown op " + excerpt(op));
    for (const Json& argument : step.list()[2].list()) {
      const Json* const runs = argument.find("body");
      if (runs == nullptr) continue;
      if (runs->list().empty()) damaged("a loop has no body");
      for (const Json& run : runs->list()) check_steps(run.list(3)[1], count);
    }
  }
}

}  // namespace

std::string json_of(std::string_view record) {
  auto [version, rest] = llvm::StringRef(record).split(':');
  int64_t number = 0;
  if (!version.consume_front("v") || version.getAsInteger(10, number) || number < 1) {
    damaged("its record starts with " + excerpt(record) + ", which is no version");
  }
  if (number > kRecordVersion) {
    throw ArgumentError("this graph was saved by a newer detfuse: its format is v" +
                        std::to_string(number) + ", and this one reads up to v" +
                        std::to_string(kRecordVersion));
  }
  // JSON that is within its limit never takes twice as much in base64.
  require_at_most(record.size(), 2 * kMaxRecordBytes, "bytes in its record");
  return inflated(from_base64(rest.split(':').second), kMaxRecordBytes, "bytes of JSON");
}

Record::Record(std::string_view record) {
  Json fields = Json::parse(json_of(record));
  text = record;
  name = name_in(fields.at("name"));
  const std::string& checks = fields.at("checks").text();
  defers_checks = checks == "deferred";
  if (!defers_checks && checks != "immediate") damaged("its checks are " + excerpt(checks));

  const Json::List& declared = fields.at("parameters").list();
  require_at_most(declared.size(), kMaxParameters, "parameters");
  std::set<std::string_view> names;
  for (const Json& parameter : declared) {
    const Json::List& parts = parameter.list(4);
    parameters.push_back({name_in(parts[0]), kind_in(parts[1]), rank_in(parts[2])});
    parameter_values.push_back(parts[3].at("value").integer());
    if (!names.insert(parts[0].text()).second) damaged("its parameters need names of their own");
  }

  const Json::List& outputs = fields.at("outputs").list();
  require_at_most(outputs.size(), kMaxParameters, "results");
  for (const Json& output : outputs) {
    results.push_back(
        {"result[" + std::to_string(results.size()) + "]", rank_in(output.list(2)[1])});
    result_values.push_back(output.list()[0].at("value").integer());
  }

  size_t count = 0;
  check_steps(fields.at("steps"), count);
  auto& members = std::get<Json::Object>(fields.item);
  Json& kept = std::ranges::find(members, "steps", &Json::Member::key)->value;
  steps = std::get<Json::List>(std::move(kept.item));
}

}  // namespace detfuse::saved
