#include "ops/tuning.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "core/text.h"
#include "runtime/environment.h"

namespace tilery {
namespace {

struct Loaded {
  std::mutex mutex;
  std::shared_ptr<const TuningFile> file;  // Null until first use.
};

/// Never destroyed, since other threads may still plan while the process exits.
Loaded& loaded() {
  static Loaded& state = *new Loaded;
  return state;
}

// It changes under the mutex, so whoever sees a new value and then takes the mutex finds the new file.
std::atomic<std::uint64_t> generation = 0;

TuningFile read_from_environment() {
  const std::string path = environment("TILERY_TUNING");
  try {
    return path.empty() ? TuningFile{} : read_tuning(path);
  } catch (const InvalidArgument& error) {
    refuse("TILERY_TUNING: ", error.what());
  }
}

}  // namespace

void load_tuning(const std::optional<std::filesystem::path>& path) {
  auto file = std::make_shared<const TuningFile>(path ? read_tuning(*path) : TuningFile{});
  const std::scoped_lock lock(loaded().mutex);
  loaded().file = std::move(file);
  generation.fetch_add(1, std::memory_order_relaxed);
}

std::uint64_t tuning_generation() { return generation.load(std::memory_order_relaxed); }

std::shared_ptr<const TuningFile> loaded_tuning() {
  const std::scoped_lock lock(loaded().mutex);
  if (!loaded().file) loaded().file = std::make_shared<const TuningFile>(read_from_environment());
  return loaded().file;
}

std::optional<Tuned> find_tuned(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu) {
  const std::optional<TuningKey> key = tuning_key(problem, choices, gpu);
  if (!key) return {};
  const std::shared_ptr<const TuningFile> file = loaded_tuning();
  const TuningFile::Row* row = file->find(*key);
  if (row == nullptr) return {};
  return Tuned{.choices = row->entry.choices, .path = file->path, .line = row->line};
}

}  // namespace tilery
