#include "runtime/posted_checks.h"

#include "runtime/compile/check_report.h"
#include "runtime/deferred.h"

namespace detfuse::runtime {

PostedChecks::News PostedChecks::look() const {
  const auto has_come = [&](const Backend::Part& part) { return mailbox->has({&part, 1}); };
  // A graph's end is tested first, since its last replay comes before that.
  News news{.is_final = graph ? graph->expired() : llvm::all_of(parts, has_come)};
  if (graph ? llvm::none_of(parts, has_come) : !news.is_final) return news;

  llvm::SmallVector<int64_t, 32> report(loaded.executable->report_words,
                                        ir::CheckStatus::kNoFailure);
  // The last first, so that a replay's later check is never seen without its earlier ones.
  for (const Backend::Part& part : llvm::reverse(parts)) {
    if (!has_come(part)) continue;
    mailbox->read({&part, 1}, report);
    if (graph) mailbox->clear(part);
  }
  try {
    raise_first_failure(*loaded.executable, values, report);
  } catch (const BoundsError& error) {
    news.failure = std::make_exception_ptr(DeferredBoundsError(error.what(), error.origin));
  }
  return news;
}

}  // namespace detfuse::runtime
