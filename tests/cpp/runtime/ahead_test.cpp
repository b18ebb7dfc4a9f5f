// Kernels that are compiled ahead. tests/python/ has whole pipelines, in processes with no NVRTC.

#include "runtime/backends.h"
#include "runtime/compile/kernel_archive.h"
#include "runtime/cpu/jit.h"
#include "runtime/deferred.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/helpers.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

using Kernels = std::shared_ptr<const std::string>;

Kernels compiled_ahead(const Pipeline& pipeline, const std::vector<Argument>& example,
                       const std::vector<std::string>& targets) {
  return std::make_shared<std::string>(pipeline.compile_ahead(example, targets));
}

/// x * factor. Tests use factors of their own, so that none finds another's kernel in memory.
Pipeline times(double factor) {
  Graph graph("times");
  return graph.compile({graph.input("x", DType::Float32, {kAny}) * factor});
}

/// Whether a call of `pipeline`, which is `times(factor)`, compiles anything in an empty cache.
bool compiles(const Pipeline& pipeline, double factor, Device device = Device::cpu()) {
  const runtime::ScopedCache cache;
  const uint64_t before = stats().compilations;
  EXPECT_TRUE(
      holds(host(pipeline({floats({2}, {1, 2}).to(device)})[0]), {2}, {factor, 2 * factor}));
  const bool compiled = stats().compilations != before;
  EXPECT_EQ(std::filesystem::is_empty(cache.folder), !compiled);
  return compiled;
}

class Ahead : public OnEachDevice {
 protected:
  std::string target() const { return runtime::backend_for(device()).target().name(); }
  Pipeline with_own_kernels(const Pipeline& pipeline, const std::vector<Argument>& example) const {
    return pipeline.with_kernels(compiled_ahead(pipeline, example, {target()}));
  }
  /// Fails the test if `calls` compile a kernel, or put one in the disk cache.
  static void without_compiling(const std::function<void()>& calls) {
    const runtime::ScopedCache cache;
    const uint64_t before = stats().compilations;
    calls();
    EXPECT_EQ(stats().compilations, before);
    EXPECT_TRUE(std::filesystem::is_empty(cache.folder));
  }
};
DETFUSE_ON_EACH_DEVICE(Ahead);

TEST_P(Ahead, KernelsServeOnlyThePipelineAndTheSourceThatTheyAreFor) {
  const Kernels kernels = compiled_ahead(times(1001), {iota({5})}, {target()});
  EXPECT_FALSE(compiles(times(1001).with_kernels(kernels), 1001, device()));
  EXPECT_TRUE(compiles(times(1001), 1001, device()));
  EXPECT_TRUE(compiles(times(1002).with_kernels(kernels), 1002, device()));
}

TEST_P(Ahead, EverySizeAndLayoutGivesTheBitsOfAPipelineThatCompiles) {
  // A sum over 2 to 4 channels is written out, and so rounds in another way than a loop does.
  const Value x = input(random({2, 3, 4, 5}));
  const Pipeline plain = graph.compile({sum(x * 1003, {1})});
  const Pipeline stored = with_own_kernels(plain, arguments);
  const std::vector<Array> images{random({2, 3, 9, 7}), random({1, 4, 9, 7}), random({3, 40, 1, 7}),
                                  random({0, 1, 2, 2})};
  for (const Array& image : images) {
    std::vector<Array> results;
    without_compiling([&] {
      for (const Array& given :
           {image, relaid(image, Layout::ChannelsLast), relaid(image, Layout::Reversed)})
        results.push_back(host(stored({given.to(device())})[0]));
    });
    const Array expected = host(plain({image.to(device())})[0]);
    for (const Array& result : results) EXPECT_TRUE(same(result, expected));
  }
}

TEST_P(Ahead, PlainPaddedAndPreparedCallsAreServed) {
  const Pipeline stored = with_own_kernels(positives(), frame({1, 2}, Device::cpu()));
  without_compiling([&] {
    EXPECT_TRUE(holds(host(stored(frame({2, 0, 1}, device()))[1]), {2}, {20, 10}));
    EXPECT_ERROR(stored(frame({1, 99}, device())), BoundsError, "99");
    expect_found(stored.run_padded(frame({2, 0, 1}, device())), {2, 1}, 3);

    std::vector<Argument> given = frame({2, 0, 1}, device());
    const Prepared prepared = stored.prepare(given);
    const Room room(prepared, device());
    expect_found(prepared.run(frame({0, 2}, device()), room.outputs, room.workspace), {2}, 2);

    given[1] = relaid(longs({3}, {2, 0, 1}), Layout::Gapped).to(device());
    EXPECT_TRUE(holds(host(stored(given)[1]), {2}, {20, 10}));
    expect_found(stored.run_padded(given), {2, 1}, 3);
  });
}

TEST_P(Ahead, SizesPastThe32BitLimitAreServed) {
  const std::vector<Argument> few = frame({2, 0, 1}, device());
  const Pipeline stored = with_own_kernels(look_up(), few);
  // Neither a plan nor a preparation reads its arguments, so their elements need not exist.
  const std::vector<Argument> many{few[0], Array(std::get<Array>(few[1]).data(), DType::Int64,
                                                 {int64_t{1} << 33}, {}, device())};
  without_compiling([&] {
    EXPECT_EQ(stored.explain(few).index_bits, 32);
    EXPECT_EQ(stored.explain(many).index_bits, 64);
    const Room room(stored.prepare(few), device());
    const Padded result = stored.prepare(many).run(few, room.outputs, room.workspace);
    EXPECT_TRUE(holds(host(result.outputs[0]), {3}, {20, -1, 10}));
  });
}

TEST_P(Ahead, ListsOfAnyLengthAreServed) {
  const std::vector<Array> items{floats({2}, {1, 2}).to(device()), floats({1}, {3}).to(device())};
  const Pipeline stored = with_own_kernels(joined(), {std::vector{iota({4})}});
  without_compiling([&] {
    EXPECT_TRUE(holds(host(stored({items})[0]), {3}, {1, 2, 3}));
    EXPECT_TRUE(holds(host(stored({uploaded(items)})[0]), {3}, {1, 2, 3}));
  });
}

TEST_F(Fixture, AGraphThatIsCapturedFromStoredKernelsReportsItsFailures) {
  const Device gpu = Device::cuda();
  const Stream stream = make_stream();
  const std::vector<Argument> given = frame({1, 2}, gpu, stream);
  const Pipeline stored = look_up().with_kernels(
      compiled_ahead(look_up(), given, {runtime::backend_for(gpu).target().name()}));
  stored(given, {.stream = stream});
  const CudaGraph captured(stream, [&] { stored(given, {.stream = stream}); });
  const int64_t bad = 99;
  runtime::backend_for(gpu).upload(std::get<Array>(given[1]).data(), &bad, sizeof bad, stream);
  captured.replay(stream);
  EXPECT_ERROR(synchronize(gpu, stream), BoundsError, "is 99");
}

TEST(StoredKernels, ThoseOfAnotherVersionAreNotRead) {
  std::string bytes = *compiled_ahead(times(1004), {iota({5})}, {"cpu"});
  bytes.replace(bytes.find(' '), 1, " 0.0.");
  EXPECT_TRUE(compiles(times(1004).with_kernels(std::make_shared<std::string>(bytes)), 1004));
}

TEST(StoredKernels, ThoseOfAProgramWithOtherParametersAreNotUsed) {
  const Kernels kernels = compiled_ahead(look_up(), frame({1}, Device::cpu()), {"cpu"});
  EXPECT_TRUE(compiles(times(1005).with_kernels(kernels), 1005));
}

TEST(StoredKernels, AnArchiveThatIsCutShortOrTooLongIsRefused) {
  const std::string bytes = *compiled_ahead(times(1004), {iota({5})}, {"cpu"});
  for (size_t size = bytes.find('\n') + 1; size < bytes.size(); ++size)
    EXPECT_ERROR(runtime::KernelArchive::decode({bytes.data(), size}), ArgumentError, "damaged");
  EXPECT_ERROR(runtime::KernelArchive::decode(bytes + '\0'), ArgumentError, "damaged");
}

TEST(StoredKernels, AnUnknownTargetIsNamed) {
  EXPECT_ERROR(compiled_ahead(times(2), {iota({5})}, {"cpu", "tpu"}), ArgumentError, "got 'tpu'");
  EXPECT_ERROR(compiled_ahead(times(2), {iota({5})}, {"sm_1"}), ArgumentError, "no target 'sm_1'");
}

TEST(StoredKernels, ACpuTakesOnlyTheLevelsWhoseInstructionsItHas) {
  const std::vector<runtime::cpu::Level> levels = runtime::cpu::levels();
  if (levels.size() == 1) GTEST_SKIP() << "only x86-64 has several levels";
  const std::vector<std::string> limits{"sse2", "sse4", "avx2", "avx512"};
  const std::vector<std::string> features = runtime::cpu::host_cpu().features;
  const std::vector<std::string> marks{"sse2", "sse4.2", "avx2", "avx512vl"};
  for (size_t limit = 0; limit < limits.size(); ++limit) {
    const runtime::cpu::Jit jit(limits[limit]);
    for (size_t level = 0; level < levels.size(); ++level) {
      EXPECT_EQ(jit.target_for(compiler_for(levels[level]).kind).has_value(),
                level <= limit && llvm::is_contained(features, marks[level]))
          << levels[level].name << " under " << limits[limit];
    }
  }
}

}  // namespace
}  // namespace detfuse::test
