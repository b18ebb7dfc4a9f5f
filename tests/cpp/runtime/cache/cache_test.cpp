#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <functional>
#include <vector>

#include "runtime/cache/disk_cache.h"
#include "runtime/cache/kernel_cache.h"
#include "tests/cpp/runtime/helpers.h"

namespace detfuse::runtime {
namespace {

namespace fs = std::filesystem;

struct ToyKernel final : LoadedKernel {
  std::string image;
};

struct ToyToolchain final : Toolchain {
  std::string identity() override { return version; }
  std::string compile(const KernelSource& source) override {
    if (source.text == "bad") throw DeviceError("no such word");
    ++compilations;
    return "compiled\n" + source.text;
  }
  std::shared_ptr<const LoadedKernel> link(const std::string&, const std::string& image) override {
    const auto kernel = std::make_shared<ToyKernel>();
    kernel->image = image;
    return kernel;
  }

  std::string version = "1";
  std::atomic<int> compilations = 0;
};

/// These all belong to one subfolder.
std::string key(char last) { return std::string(63, 'a') + last; }

class Cache : public testing::Test {
 protected:
  /// Whether `text` had to be compiled. Either way, the kernel must be the right one.
  static bool compiles(KernelCache& cache, const std::string& text) {
    const Backend::LoadedKernels loaded = cache.load(std::vector<KernelSource>{{"kernel", text}});
    EXPECT_EQ(static_cast<const ToyKernel&>(*loaded.kernels.at(0)).image, "compiled\n" + text);
    return loaded.compiled;
  }
  /// The same, with nothing in memory.
  bool compiles(const std::string& text) {
    KernelCache cache(toolchain_);
    return compiles(cache, text);
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::recursive_directory_iterator(disk_.folder)) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
  }

  ScopedCache disk_;
  ToyToolchain toolchain_;
};

TEST_F(Cache, CompilesEachDistinctSourceOnceAndKeepsTheOrder) {
  KernelCache cache(toolchain_);
  const std::vector<KernelSource> sources = {{"k", "a"}, {"k", "b"}, {"k", "a"}};
  const Backend::LoadedKernels loaded = cache.load(sources);
  EXPECT_EQ(toolchain_.compilations, 2);
  EXPECT_EQ(loaded.kernels.at(0), loaded.kernels.at(2));
  EXPECT_EQ(static_cast<const ToyKernel&>(*loaded.kernels[1]).image, "compiled\nb");
  EXPECT_EQ(cache.load(sources).kernels, loaded.kernels);
}

TEST_F(Cache, FindsKernelsOnDiskUntilTheToolchainChanges) {
  EXPECT_TRUE(compiles("a"));
  EXPECT_FALSE(compiles("a"));
  toolchain_.version = "2";
  EXPECT_TRUE(compiles("a"));
}

TEST_F(Cache, ForgetsTheLeastRecentlyUsedKernelInMemory) {
  const ScopedVariable no_disk("DETFUSE_CACHE_MB", "0");
  KernelCache cache(toolchain_, 2);
  for (const char* text : {"a", "b", "a", "c"}) compiles(cache, text);
  EXPECT_FALSE(compiles(cache, "a"));
  EXPECT_TRUE(compiles(cache, "b"));
  EXPECT_THAT(files(), testing::IsEmpty());
}

TEST_F(Cache, PassesOnACompilersErrorAndGoesOnWorking) {
  KernelCache cache(toolchain_);
  const std::vector<KernelSource> sources = {{"k", "a"}, {"k", "bad"}, {"k", "b"}};
  EXPECT_ERROR(cache.load(sources), DeviceError, "no such word");
  EXPECT_TRUE(compiles(cache, "c"));
}

TEST_F(Cache, RebuildsAnEntryThatIsDamagedOrThatOthersMayWrite) {
  compiles("other");
  const fs::path other = files().at(0);
  compiles("a");
  const fs::path entry = files().at(files()[0] == other);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  const std::function<void()> damages[] = {
      [&] { fs::resize_file(entry, 0); },
      [&] { fs::resize_file(entry, fs::file_size(entry) - 1); },
      [&] { std::fstream(entry).seekp(-1, std::ios::end) << 'z'; },
      [&] { std::ofstream(entry) << "something else\n"; },
      [&] { fs::copy_file(other, entry, fs::copy_options::overwrite_existing); },
      [&] { fs::permissions(entry, fs::perms::others_write, fs::perm_options::add); }};
  for (const auto& damage : damages) {
    SCOPED_TRACE(&damage - damages);
    damage();
    EXPECT_TRUE(compiles("a"));
    EXPECT_FALSE(compiles("a"));
  }
}

TEST_F(Cache, WorksWithAFolderThatCannotBeWritten) {
  fs::permissions(disk_.folder, fs::perms{0555});
  EXPECT_TRUE(child_passed(start_child([&] {
    // Permissions do not bind root.
    if (geteuid() == 0) {
      ASSERT_EQ(seteuid(65534), 0);
    }
    EXPECT_TRUE(compiles("a"));
    EXPECT_TRUE(compiles("a"));
  })));
  fs::permissions(disk_.folder, fs::perms::owner_all);

  std::ofstream(disk_.folder / "kernels") << "a file where a folder should be";
  EXPECT_TRUE(compiles("a"));
}

TEST_F(Cache, LeavesNothingBehindWhenTheDiskIsFull) {
  EXPECT_TRUE(child_passed(start_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{100, 100};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_TRUE(compiles(std::string(1000, 'a')));
  })));
  EXPECT_THAT(files(), testing::IsEmpty());
}

TEST_F(Cache, AWriterKilledHalfWayLeavesNoEntryAndItsRemainsArePruned) {
  const std::string contents(1000, 'x');
  const DiskCache cache(disk_.folder, 16 * 2500);
  const pid_t child = start_child([&] {
    // The signal comes from the write that passes the limit.
    std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    const rlimit limit{500, 500};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    cache.write(key('1'), contents);
  });
  int status = 0;
  waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  const fs::path remains = files().at(0);
  EXPECT_EQ(fs::file_size(remains), 500);
  EXPECT_FALSE(cache.read(key('1')));

  fs::last_write_time(remains, fs::last_write_time(remains) - std::chrono::hours(1));
  for (const char last : {'1', '2'}) cache.write(key(last), contents);
  EXPECT_EQ(cache.read(key('1')), contents);
  EXPECT_FALSE(fs::exists(remains));
}

TEST_F(Cache, MakesItsFoldersAndFilesPrivateWhateverTheUmask) {
  const mode_t before = umask(0);
  DiskCache(disk_.folder / "new" / "cache", 1 << 20).write(key('1'), "code");
  umask(before);
  ASSERT_EQ(files().size(), 1);
  for (const auto& entry : fs::recursive_directory_iterator(disk_.folder)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }
}

TEST_F(Cache, NeverLoadsAnotherUsersEntry) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  compiles("a");
  ASSERT_EQ(chown(files().at(0).c_str(), 65534, 65534), 0);
  EXPECT_TRUE(compiles("a"));
}

TEST_F(Cache, StaysUnderItsSizeLimit) {
  const ScopedVariable limit("DETFUSE_CACHE_MB", "1");
  for (int i = 0; i < 300; ++i) compiles(std::to_string(i) + std::string(10'000, 'x'));
  size_t total = 0;
  for (const fs::path& path : files()) total += fs::file_size(path);
  EXPECT_LE(total, 1 << 20);
  EXPECT_GT(total, 1 << 19);
}

TEST_F(Cache, EvictsTheEntryThatWasReadLongestAgoAndNoOtherFiles) {
  const DiskCache cache(disk_.folder, 16 * 2500);
  const std::string contents(1000, 'x');
  cache.write(key('1'), contents);
  cache.write(key('2'), contents);
  const fs::path notes = files().at(0).parent_path() / "notes.txt";
  std::ofstream(notes) << contents;
  for (const fs::path& path : files()) {
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  }
  EXPECT_EQ(cache.read(key('1')), contents);
  cache.write(key('3'), contents);
  EXPECT_TRUE(cache.read(key('1')) && cache.read(key('3')) && fs::exists(notes));
  EXPECT_FALSE(cache.read(key('2')));
}

TEST_F(Cache, NamesALimitThatIsNotANumber) {
  const ScopedVariable limit("DETFUSE_CACHE_MB", "-1");
  EXPECT_ERROR(compiles("a"), ArgumentError, "DETFUSE_CACHE_MB must be a whole number");
}

TEST_F(Cache, IsFilledByEightProcessesAtOnce) {
  const auto text = [](int i) { return std::to_string(i) + std::string(50'000, 'x'); };
  std::vector<pid_t> children;
  for (int child = 0; child < 8; ++child) {
    children.push_back(start_child([&] {
      for (int i = 0; i < 40; ++i) compiles(text(i));
    }));
  }
  for (const pid_t child : children) EXPECT_TRUE(child_passed(child));
  EXPECT_EQ(files().size(), 40);
  for (int i = 0; i < 40; ++i) EXPECT_FALSE(compiles(text(i)));
}

}  // namespace
}  // namespace detfuse::runtime
