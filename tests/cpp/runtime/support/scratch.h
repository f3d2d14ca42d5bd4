// Files and environment variables that last for one test.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace tilery::test {

namespace fs = std::filesystem;

inline fs::path program_directory() { return fs::canonical("/proc/self/exe").parent_path(); }

inline std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline void write_file(const fs::path& path, const std::string& text) { std::ofstream(path, std::ios::binary) << text; }

inline std::vector<fs::path> files_in(const fs::path& directory) {
  return {fs::directory_iterator(directory), fs::directory_iterator()};
}

/// Sets a variable, or unsets it if `value` is null, and puts the old value back.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    assign(value);
  }
  ~ScopedVariable() { assign(old_ ? old_->c_str() : nullptr); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  void assign(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> old_;
};

/// A temporary directory, with TILERY_CACHE naming a place in it that does not exist yet.
struct Scratch {
  Scratch() { fs::create_directory(root); }
  ~Scratch() {
    std::error_code ignored;
    fs::permissions(cache, fs::perms::owner_all, ignored);
    fs::remove_all(root, ignored);
  }

  fs::path root = fs::temp_directory_path() / ("tilery-test-" + std::to_string(std::random_device()()));
  fs::path cache = root / "cache";
  ScopedVariable variable{"TILERY_CACHE", cache.c_str()};
};

}  // namespace tilery::test
