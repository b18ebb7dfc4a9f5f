#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace detfuse::fuzz {

/// Every choice that a generator makes: a row of settings, and then a row for each step. Any
/// numbers make a valid recipe, and smaller ones a simpler program, so a recipe can be shrunk with
/// no knowledge of what it means.
using Recipe = std::vector<std::vector<uint32_t>>;

/// Has from `least_steps` to `most_steps` steps, and more often few.
Recipe random_recipe(uint64_t seed, size_t least_steps, size_t most_steps);

/// As in "3.0.1/2.5". `parse_recipe` throws std::invalid_argument for anything else.
std::string to_string(const Recipe& recipe);
Recipe parse_recipe(std::string_view text);

/// Reads a recipe. Past the end of a row, each choice is the first option.
class Choices {
 public:
  explicit Choices(Recipe recipe) : given_(std::move(recipe)), used_(1) {}

  /// Moves to the next row, if there is one.
  bool next_step();

  /// Both ends are included.
  int64_t between(int64_t least, int64_t most);
  bool one_in(int64_t count) { return between(1, count) == count; }
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }

  /// The least recipe that gives the choices so far.
  Recipe used() const;

 private:
  Recipe given_;
  Recipe used_;
};

}  // namespace detfuse::fuzz
