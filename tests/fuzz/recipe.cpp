#include "tests/fuzz/recipe.h"

#include <algorithm>
#include <charconv>
#include <random>
#include <stdexcept>

namespace detfuse::fuzz {

Recipe random_recipe(uint64_t seed, size_t least_steps, size_t most_steps) {
  constexpr size_t kRowLength = 256;
  std::mt19937_64 random(seed);
  const size_t options = most_steps - least_steps + 1;
  const size_t steps = least_steps + std::min(random() % options, random() % options);
  Recipe recipe(1 + steps, std::vector<uint32_t>(kRowLength));
  for (auto& row : recipe) std::ranges::generate(row, [&] { return random() >> 32; });
  return recipe;
}

std::string to_string(const Recipe& recipe) {
  std::string text;
  for (const auto& row : recipe) {
    if (!text.empty()) text += '/';
    if (row.empty()) text += '0';
    for (size_t i = 0; i < row.size(); ++i) text += (i > 0 ? "." : "") + std::to_string(row[i]);
  }
  return text;
}

Recipe parse_recipe(std::string_view text) {
  Recipe recipe(1);
  for (const char *at = text.data(), *const end = at + text.size(); true;) {
    const auto [next, error] = std::from_chars(at, end, recipe.back().emplace_back());
    if (error != std::errc() || (next != end && *next != '.' && *next != '/')) {
      throw std::invalid_argument("a recipe is like 3.0.1/2.5, got '" + std::string(text) + "'");
    }
    if (next == end) return recipe;
    if (*next == '/') recipe.emplace_back();
    at = next + 1;
  }
}

bool Choices::next_step() {
  if (used_.size() >= given_.size()) return false;
  used_.emplace_back();
  return true;
}

int64_t Choices::between(int64_t least, int64_t most) {
  if (most <= least) return least;
  const std::vector<uint32_t>& row = given_.at(used_.size() - 1);
  const size_t at = used_.back().size();
  return least + used_.back().emplace_back(at < row.size() ? row[at] % (most - least + 1) : 0);
}

Recipe Choices::used() const {
  Recipe recipe = used_;
  for (auto& row : recipe) {
    while (!row.empty() && row.back() == 0) row.pop_back();
  }
  return recipe;
}

}  // namespace detfuse::fuzz
