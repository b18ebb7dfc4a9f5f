#include "csrc/table/table.h"

#include <algorithm>

#include "csrc/table/entries.h"

namespace detfuse::table {
namespace {

const Entries& all_entries() {
  static const Entries kEntries = [] {
    Entries entries;
    add_tensor_ops(entries);
    add_network_ops(entries);
    add_detection_ops(entries);
    return entries;
  }();
  return kEntries;
}

}  // namespace

void Entries::insert(std::string_view name, Entry entry) {
  ensure(by_name_.emplace(name, std::move(entry)).second, "two ops have one name");
}

Result apply(std::string_view name, const Arguments& arguments) {
  const auto& entries = all_entries().by_name();
  const auto found = entries.find(name);
  if (found == entries.end()) throw std::out_of_range("no op is named " + std::string(name));
  return found->second(Reader(name), arguments);
}

std::vector<std::string_view> names() {
  std::vector<std::string_view> result;
  for (const auto& entry : all_entries().by_name()) result.push_back(entry.first);
  std::ranges::sort(result);
  return result;
}

}  // namespace detfuse::table
