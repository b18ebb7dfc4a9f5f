#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace detfuse::fuzz {

/// Texts without null characters.
using Fields = std::vector<std::string>;

inline constexpr const char* kHang = "a hang";

/// Runs job(0), job(1), ... in a child process, and hands what each gives to `receive`, until that
/// returns false. If a job crashes or hangs, no more are run, and the result says how. Else it is
/// empty.
std::string run_in_child(uint64_t jobs, const std::function<Fields(uint64_t)>& job,
                         const std::function<bool(const Fields&)>& receive);

}  // namespace detfuse::fuzz
