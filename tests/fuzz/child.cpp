#include "tests/fuzz/child.h"

#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

namespace detfuse::fuzz {
namespace {

/// A job hangs if it takes this much CPU time, or this long on a busy machine.
constexpr int kCpuSeconds = 60;
constexpr int kWallSeconds = 1800;

/// Each job's fields follow their count, and each ends in a null character.
[[noreturn]] void work(uint64_t jobs, const std::function<Fields(uint64_t)>& job,
                       FILE* out) noexcept {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  for (uint64_t i = 0; i < jobs; ++i) {
    const itimerval limit{.it_value = {.tv_sec = kCpuSeconds}};
    setitimer(ITIMER_PROF, &limit, nullptr);
    alarm(kWallSeconds);
    const Fields fields = job(i);
    std::fprintf(out, "%zu%c", fields.size(), '\0');
    for (const std::string& field : fields) std::fprintf(out, "%s%c", field.c_str(), '\0');
    std::fflush(out);
  }
  _exit(0);
}

bool read_text(FILE* in, std::string& text) {
  text.clear();
  int c = 0;
  while ((c = std::getc(in)) > 0) text += static_cast<char>(c);
  return c == 0;
}

bool read_fields(FILE* in, Fields& fields) {
  std::string count;
  if (!read_text(in, count)) return false;
  fields.resize(std::stoul(count));
  for (std::string& field : fields) {
    if (!read_text(in, field)) return false;
  }
  return true;
}

std::string cause_of(int status) {
  if (WIFEXITED(status)) return "an exit with status " + std::to_string(WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  if (signal == SIGPROF || signal == SIGALRM) return kHang;
  return std::string("a crash (") + strsignal(signal) + ")";
}

}  // namespace

std::string run_in_child(uint64_t jobs, const std::function<Fields(uint64_t)>& job,
                         const std::function<bool(const Fields&)>& receive) {
  int ends[2];
  std::fflush(nullptr);
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a child");
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) work(jobs, job, fdopen(ends[1], "w"));

  FILE* const in = fdopen(ends[0], "r");
  bool died = false;
  Fields fields;
  for (uint64_t i = 0; i < jobs; ++i) {
    died = !read_fields(in, fields);
    if (died || !receive(fields)) break;
  }
  std::fclose(in);
  if (!died) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  return died ? cause_of(status) : "";
}

}  // namespace detfuse::fuzz
