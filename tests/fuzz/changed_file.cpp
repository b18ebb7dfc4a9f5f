#include "tests/fuzz/changed_file.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Base64.h>
#include <llvm/Support/CRC.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/FormatVariadic.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "csrc/saved/compression.h"
#include "csrc/saved/disk.h"
#include "csrc/saved/replay.h"

namespace detfuse::fuzz {
namespace {

using saved::Json;

std::string as_json(const Json& json) {
  if (const auto* truth = json.get_if<bool>()) return *truth ? "true" : "false";
  if (const auto* integer = json.get_if<int64_t>()) return std::to_string(*integer);
  if (const auto* real = json.get_if<double>()) return llvm::formatv("{0:e16}", *real);
  if (const auto* text = json.get_if<std::string>()) {
    std::string quoted = "\"";
    for (const char c : *text) {
      const bool is_plain = c != '"' && c != '\\' && c != '\n';
      quoted += is_plain ? std::string{c} : "\\u00" + llvm::toHex(std::string{c});
    }
    return quoted + '"';
  }
  std::vector<std::string> parts;
  if (const auto* items = json.get_if<Json::List>()) {
    for (const Json& item : *items) parts.push_back(as_json(item));
    return "[" + llvm::join(parts, ",") + "]";
  }
  const auto* members = json.get_if<Json::Object>();
  if (members == nullptr) return "null";
  for (const auto& [key, value] : *members) parts.push_back('"' + key + "\":" + as_json(value));
  return "{" + llvm::join(parts, ",") + "}";
}

std::string record_of(const std::string& json) {
  const std::string stream = saved::deflated(json);
  return "v1::" + llvm::encodeBase64(llvm::arrayRefFromStringRef(stream));
}

Json::List& items_of(const Json& json) { return const_cast<Json::List&>(json.list()); }
Json reference_to(int64_t number) { return {Json::Object{{"value", {number}}}}; }

/// `json` and all within it. A reference to a value is one whole.
void collect(const Json& json, std::vector<Json*>& nodes) {
  nodes.push_back(const_cast<Json*>(&json));
  if (const auto* items = json.get_if<Json::List>()) {
    for (const Json& item : *items) collect(item, nodes);
  } else if (json.get_if<Json::Object>() && !json.find("value")) {
    for (const auto& member : *json.get_if<Json::Object>()) collect(member.value, nodes);
  }
}

std::vector<int64_t> references_in(const Json& json) {
  std::vector<Json*> nodes;
  collect(json, nodes);
  std::vector<int64_t> numbers;
  for (const Json* node : nodes) {
    const Json* number = node->find("value");
    if (number && number->get_if<int64_t>()) numbers.push_back(number->integer());
  }
  return numbers;
}

/// Each op that a kept file applies, as that file and the step's position.
const std::vector<std::pair<saved::Contents, size_t>>& kept_ops() {
  static const auto kOps = [] {
    std::set<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(DETFUSE_KEPT_FILES)) {
      if (entry.is_regular_file()) paths.insert(entry.path());
    }
    std::vector<std::pair<saved::Contents, size_t>> ops;
    for (const auto& path : paths) {
      const saved::Contents contents = saved::read_file(path);
      const Json::List steps = saved::Record(contents.record).steps;
      std::set<std::string> seen;
      for (size_t i = 0; i < steps.size(); ++i) {
        const Json::List& step = steps[i].list();
        if (step[0].text() != "apply" || !seen.insert(step[1].text()).second) continue;
        // The ops that have a file to themselves take far more arguments than the others.
        ops.insert(ops.end(), path.parent_path() == DETFUSE_KEPT_FILES ? 1 : 5, {contents, i});
      }
    }
    return ops;
  }();
  return kOps;
}

class FileChanger {
 public:
  explicit FileChanger(Choices& choices) : choices_(choices) {
    const auto& [contents, last] = kept_ops()[any_of(kept_ops())];
    contents_ = contents;
    record_ = Json::parse(saved::json_of(contents.record));
    about_ = Json::parse(contents.description);
    keep_steps_for(last);
  }

  ChangedFile finish() {
    // Most changes keep the outline, so that they get as far as the op.
    const int64_t scope = choices_.between(0, 19);
    while (scope < 17 && choices_.next_step()) change_op();
    declare_results();
    while (scope == 17 && choices_.next_step())
      change_within(choices_.one_in(3) ? about_ : record_);

    std::string json = as_json(record_);
    const std::string about = as_json(about_);
    while (scope == 18 && choices_.next_step()) change_bytes(json);
    const std::string record = record_of(json);
    contents_.record = record;
    contents_.description = about;
    std::string bytes = saved::pack(contents_);
    while (scope == 19 && choices_.next_step()) change_bytes(bytes);
    if (bytes.size() >= saved::kHeaderBytes) {
      llvm::support::endian::write64le(&bytes[16], bytes.size());
      const uint32_t checksum = llvm::crc32(llvm::arrayRefFromStringRef(bytes).drop_front(16));
      llvm::support::endian::write32le(&bytes[12], checksum);
    }
    std::ranges::replace(json, '\0', '?');
    return {bytes, json + "\n" + as_json(about_.find("examples") ? about_.at("examples") : about_)};
  }

 private:
  template <class Items>
  size_t any_of(const Items& items) {
    return choices_.between(0, std::ssize(items) - 1);
  }

  void keep_steps_for(size_t last) {
    Json::List& steps = items_of(record_.at("steps"));
    Json::List kept{steps[last]};
    std::vector<int64_t> needed = references_in(steps[last]);
    for (size_t i = last; i-- > 0;) {
      const Json::List& step = steps[i].list();
      if (step.size() != 4 ||
          std::ranges::find_first_of(needed, references_in(step[3])) == needed.end())
        continue;
      llvm::append_range(needed, references_in(steps[i]));
      kept.insert(kept.begin(), steps[i]);
    }
    steps = kept;
    values_ = needed;
    llvm::append_range(values_, references_in(record_.at("parameters")));
  }

  void change_op() {
    Json::List& step = items_of(record_.at("steps").list().back());
    const int64_t kind = choices_.between(0, 9);
    if (kind < 6 && !step[2].list().empty()) {
      change_within(items_of(step[2])[any_of(step[2].list())]);
    } else if (kind < 9) {
      change_example();
    } else {
      step[1] = {std::string(choices_.pick(table::names()))};
    }
  }

  void change_example() {
    const size_t count = about_.at("examples").list().size() - contents_.arrays.size();
    const size_t position = choices_.between(0, static_cast<int64_t>(count) - 1);
    Json& example = items_of(about_.at("examples"))[position];
    if (example.get_if<int64_t>()) return void(example = odd_integer());
    if (example.get_if<double>()) return void(example = odd_real());

    const int64_t kind = choices_.between(0, 3);
    const std::string dtype(name_of(kDTypes[any_of(kDTypes)]));
    const auto change = [&](Json& array) {
      Json::List& shape = items_of(array.list()[1]);
      const Json size{choices_.pick<int64_t>({0, 1, 2, 3, 4, 5, 7, 33})};
      if (kind == 0) {
        items_of(array)[0] = {dtype};
      } else if (kind == 1 || shape.empty()) {
        shape.insert(shape.begin() + choices_.between(0, std::ssize(shape)), size);
      } else if (kind == 2) {
        shape.erase(shape.begin() + static_cast<int64_t>(any_of(shape)));
      } else {
        shape[any_of(shape)] = size;
      }
      items_of(array.list()[2]).resize(shape.size(), {int64_t{1}});
      items_of(record_.at("parameters").list()[position])[2] = {std::ssize(shape)};
    };
    if (!example.find("list")) return change(example);
    for (Json& item : items_of(example.at("list"))) change(item);
  }

  void change_within(Json& root) {
    std::vector<Json*> nodes;
    collect(root, nodes);
    Json& node = *nodes[any_of(nodes)];
    if (choices_.one_in(4)) return void(node = odd_item());
    if (node.get_if<int64_t>()) return void(node = odd_integer());
    if (node.get_if<double>()) return void(node = odd_real());
    if (node.get_if<std::string>()) return void(node = odd_text());
    if (const auto* truth = node.get_if<bool>()) return void(node = {!*truth});
    if (!node.get_if<Json::List>() || node.list().empty()) return void(node = odd_item());
    Json::List& items = items_of(node);
    const Json item = items[any_of(items)];
    items.resize(choices_.between(0, std::ssize(items) + 2), item);
  }

  Json odd_integer() {
    if (!choices_.one_in(3)) return {choices_.between(-5, 13)};
    const int64_t power = choices_.pick<int64_t>({8, 12, 16, 24, 31, 32, 48, 62, 63});
    const uint64_t near = (uint64_t{1} << power) + choices_.between(-1, 1);
    return {static_cast<int64_t>(choices_.one_in(3) ? -near : near)};
  }

  Json odd_real() {
    return {choices_.pick<double>({0.0, -0.0, 0.3, -1, 2.5, 1e-30, 1e-300, 1e9, -1e19, 1e39, 1e300,
                                   NAN, INFINITY, -INFINITY})};
  }

  Json odd_text() {
    const std::string injected = "*/\n\"; " + std::string(kInjected) + "); //\\";
    if (choices_.one_in(3)) return {std::string(name_of(kDTypes[any_of(kDTypes)]))};
    return {choices_.pick<std::string>(
        {injected,     injected, "",        "raise",     "clamp",         "fill",
         "drop",       "sum",    "mean",    "none",      "min",           "max",
         "amax",       "prod",   "argmax",  "nearest",   "nearest-exact", "bilinear",
         "bicubic",    "area",   "reflect", "replicate", "circular",      "border",
         "reflection", "xy",     "tanh",    "...i,ii->", "ii->i",         "i...,...->...i"})};
  }

  Json odd_item() {
    switch (choices_.between(0, 11)) {
      case 0: return {};
      case 1: return {choices_.one_in(2)};
      case 2: return odd_real();
      case 3: return odd_text();
      case 4: return {Json::List(choices_.pick({0, 1, 2, 3, 4, 13}), odd_item())};
      case 5: return {Json::Object{{choices_.one_in(2) ? "graph" : "ellipsis", {}}}};
      case 6:
        return {Json::Object{{"slice", {Json::List{odd_item(), odd_integer(), odd_integer()}}}}};
      case 7:
      case 8: return odd_integer();
      default: return reference_to(choices_.pick(values_));
    }
  }

  void change_bytes(std::string& bytes) {
    if (bytes.empty()) return;
    // Sizes and names of sections are near multiples of 16.
    const size_t at = choices_.one_in(3) ? any_of(bytes) % 64 : any_of(bytes);
    const std::string other = bytes.substr(any_of(bytes), choices_.pick({0, 1, 16, 200}));
    if (choices_.one_in(3)) {
      bytes.replace(at, choices_.pick({0, 1, 16, 1 << 20}), other);
    } else {
      bytes[at] = static_cast<char>(choices_.between(0, 255));
    }
  }

  /// Makes the last op's results the file's. Only a replay can tell their ranks.
  void declare_results() {
    Json::List& outputs = items_of(record_.at("outputs"));
    Json::List& names = items_of(about_.at("results"));
    outputs = names = {};
    const std::string record = record_of(as_json(record_));
    const std::string about = as_json(about_);
    try {
      const Function function =
          Function::from_bytes(saved::pack({record, about, contents_.arrays}));
      Graph graph;
      table::Arguments inputs;
      for (const Argument& argument : function.bind(function.examples()).arguments) {
        inputs.push_back(saved::declare(graph, "x", argument));
      }
      const saved::Replayed replayed = saved::replay(saved::Record(record), graph, inputs);
      for (const int64_t number : references_in(record_.at("steps").list().back().list()[3])) {
        const int64_t rank = std::get<Value>(replayed.values.at(number)).rank();
        outputs.push_back({Json::List{reference_to(number), {rank}}});
        names.push_back({std::string("result")});
      }
    } catch (const Error&) {
      // The file is then refused in the same way.
    }
  }

  Choices& choices_;
  saved::Contents contents_;
  Json record_;
  Json about_;
  /// The numbers that the steps may use.
  std::vector<int64_t> values_;
};

}  // namespace

ChangedFile changed_file(Choices& choices) { return FileChanger(choices).finish(); }

}  // namespace detfuse::fuzz
