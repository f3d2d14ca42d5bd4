#include "runtime/disk_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "support/scratch.h"
#include "support/tiny_kernel.h"

namespace tilery::test {
namespace {

using namespace std::string_literals;

class DiskCache : public testing::Test {
 protected:
  [[nodiscard]] fs::path write_entry() const {
    write_cached(source, binary);
    return files_in(scratch.cache).at(0);
  }

  Scratch scratch;
  KernelSource source = tiny_kernel();
  KernelBinary binary{.code = "\nany\0bytes\r\n\xff"s, .nvrtc_major = 13};
};

TEST_F(DiskCache, LiesWhereTheEnvironmentSays) {
  struct Case {
    const char* tilery_cache;
    const char* xdg_cache_home;
    const char* home;
    const char* directory;
  };
  for (const Case& test : {
           Case{"/named", "/xdg", "/home/me", "/named"},
           Case{nullptr, "/xdg", "/home/me", "/xdg/tilery"},
           Case{nullptr, nullptr, "/home/me", "/home/me/.cache/tilery"},
           Case{"", "", "/home/me", "/home/me/.cache/tilery"},
           Case{nullptr, nullptr, nullptr, ""},
       }) {
    const ScopedVariable named("TILERY_CACHE", test.tilery_cache);
    const ScopedVariable caches("XDG_CACHE_HOME", test.xdg_cache_home);
    const ScopedVariable home("HOME", test.home);
    EXPECT_EQ(cache_directory(), test.directory);
  }
}

TEST_F(DiskCache, GivesBackWhatWasWritten) {
  EXPECT_FALSE(read_cached(source));
  EXPECT_EQ(count_cached(), 0);
  write_cached(source, binary);
  const auto cached = read_cached(source);
  ASSERT_TRUE(cached);
  EXPECT_EQ(cached->code, binary.code);
  EXPECT_EQ(cached->nvrtc_major, binary.nvrtc_major);
  EXPECT_EQ(count_cached(), 1);
}

TEST_F(DiskCache, EveryPartOfTheSourceIsInTheKey) {
  write_cached(source, binary);
  for (const auto part : {&KernelSource::name, &KernelSource::text, &KernelSource::arch}) {
    KernelSource other = source;
    other.*part += "x";
    EXPECT_FALSE(read_cached(other)) << other.*part;
  }
}

TEST_F(DiskCache, NoticesEveryTruncationAndEveryFlippedBit) {
  const fs::path entry = write_entry();
  const std::string sound = read_file(entry);
  for (std::size_t at = 0; at < sound.size(); ++at) {
    write_file(entry, sound.substr(0, at));
    EXPECT_FALSE(read_cached(source)) << "cut at " << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = sound;
      flipped[at] ^= 1 << bit;
      write_file(entry, flipped);
      EXPECT_FALSE(read_cached(source)) << "bit " << bit << " of byte " << at;
    }
  }
}

TEST_F(DiskCache, ReplacesWhateverIsInAnEntrysPlace) {
  write_cached(tiny_kernel("other"), binary);
  const fs::path other = scratch.root / "other";
  fs::rename(files_in(scratch.cache).at(0), other);

  const fs::path entry = write_entry();
  const std::vector<std::pair<const char*, std::function<void()>>> intruders{
      {"an empty file", [&] { write_file(entry, ""); }},
      {"another kernel's entry", [&] { fs::copy_file(other, entry); }},
      {"a directory", [&] { fs::create_directories(entry / "inner"); }},
      {"a dangling link", [&] { fs::create_symlink(scratch.root / "missing", entry); }},
  };
  for (const auto& [name, intrude] : intruders) {
    fs::remove(entry);
    intrude();
    EXPECT_FALSE(read_cached(source)) << name;
    write_cached(source, binary);
    EXPECT_TRUE(read_cached(source)) << name;
    EXPECT_THAT(files_in(scratch.cache), testing::ElementsAre(entry)) << name;
  }
}

TEST_F(DiskCache, EntriesAreAsReadableAsAnyNewFile) {
  write_file(scratch.root / "plain", "");
  EXPECT_EQ(fs::status(write_entry()).permissions(), fs::status(scratch.root / "plain").permissions());
}

}  // namespace
}  // namespace tilery::test
