#include "plan/tuning_file.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
#include <random>

#include "core/text.h"

namespace tilery {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

std::string header() { return concat("tilery tuning ", format_version); }
std::string last_error() { return std::generic_category().message(errno); }

std::vector<std::string> read_lines(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    line.erase(line.find_last_not_of(" \t\r") + 1);
    // Messages quote from the lines, and a terminal would obey these.
    if (std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t'; })) {
      refuse("tuning file ", path, ", line ", lines.size() + 1,
             ": it holds control characters. Save the file as UTF-8 text, with LF or CRLF line ends.");
    }
    lines.push_back(line);
  }
  if (!file.eof()) refuse("tuning file ", path, " cannot be read: ", last_error(), '.');
  return lines;
}

void check_header(std::string_view line) {
  std::istringstream in(lower_case(line.substr(0, line.find('#'))));
  std::string product;
  std::string kind;
  int version = 0;
  in >> product >> kind >> version;
  if (product != "tilery" || kind != "tuning" || version < 1 || !(in >> std::ws).eof()) {
    refuse("a tuning file begins with \"", header(), "\". Name a file that `tilery tune` wrote.");
  }
  if (version > format_version) {
    refuse("the format is version ", version, ", but this Tilery knows only version ", format_version,
           ". Upgrade Tilery, or tune into another file.");
  }
}

TuningFile parse(const fs::path& path, const std::vector<std::string>& lines) {
  TuningFile file{.path = path};
  bool has_header = false;
  for (std::size_t number = 1; number <= lines.size(); ++number) {
    const std::string& line = lines[number - 1];
    if (line.empty() || line[line.find_first_not_of(" \t")] == '#') continue;
    try {
      if (!has_header) {
        check_header(line);
        has_header = true;
        continue;
      }
      const TuningEntry entry = parse_tuning_entry(line);
      if (const auto* earlier = file.find(entry.key))
        refuse("line ", earlier->line, " is for the same call. Keep one.");
      file.rows.push_back({entry, number});
    } catch (const InvalidArgument& error) {
      refuse("tuning file ", path, ", line ", number, ": ", error.what());
    }
  }
  if (!has_header) refuse("tuning file ", path, " has no line \"", header(), "\". Name one that `tilery tune` wrote.");
  return file;
}

[[noreturn]] void refuse_to_write(const fs::path& path, const std::string& cause) {
  refuse("tuning file ", path, " cannot be written: ", cause, ". Name another file.");
}

/// The file behind any links, since a rename would replace the link itself.
fs::path writable_target(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  if (!error) target = fs::weakly_canonical(target, error);
  if (error) refuse_to_write(path, error.message());
  if (access(target.parent_path().c_str(), W_OK) != 0) refuse_to_write(path, last_error());
  if (fs::exists(fs::symlink_status(target, error))) {
    if (!fs::is_regular_file(target, error)) refuse_to_write(path, "it is not a regular file");
    if (access(target.c_str(), W_OK) != 0) refuse_to_write(path, last_error());
  }
  return target;
}

std::vector<std::string> lines_to_add_to(const fs::path& path) {
  const auto lines = fs::exists(path) ? read_lines(path) : std::vector<std::string>{};
  return lines.empty() ? std::vector{header()} : lines;
}

void replace_file(const fs::path& path, const std::string& text) {
  const fs::path draft = path.parent_path() / concat(std::hex, std::random_device()(), ".tuning.tmp");
  std::FILE* file = std::fopen(draft.c_str(), "wx");
  if (file == nullptr) refuse_to_write(path, last_error());
  std::error_code ignored;
  if (fs::exists(path)) fs::permissions(draft, fs::status(path).permissions(), ignored);
  const bool written = std::fputs(text.c_str(), file) >= 0 && std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string cause = last_error();
  fs::remove(draft, ignored);
  refuse_to_write(path, cause);
}

}  // namespace

const TuningFile::Row* TuningFile::find(const TuningKey& key) const {
  const auto found = std::ranges::find_if(rows, [&](const Row& row) { return row.entry.key == key; });
  return found == rows.end() ? nullptr : &*found;
}

TuningFile read_tuning(const fs::path& path) { return parse(path, read_lines(path)); }

void check_can_save_tuning(const fs::path& path) { parse(path, lines_to_add_to(writable_target(path))); }

void save_tuning(const fs::path& path, const TuningEntry& entry) {
  const fs::path target = writable_target(path);
  // Tuners on several GPUs may share a file. The lock is on the folder, because the file is about to be replaced.
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(target.parent_path().c_str()), closedir);
  if (folder) flock(dirfd(folder.get()), LOCK_EX);

  std::vector<std::string> lines = lines_to_add_to(target);
  const TuningFile old = parse(path, lines);
  const TuningFile::Row* same = old.find(entry.key);
  (same != nullptr ? lines[same->line - 1] : lines.emplace_back()) = format_tuning_entry(entry);
  parse(path, lines);  // One bad entry would make the whole file useless.

  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  replace_file(target, text);
}

}  // namespace tilery
