// Compiles much more of the catalogue than the tests do, or any part of it.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "catalogue/flaws.h"
#include "catalogue/wide_cover.h"
#include "core/known_gpus.h"
#include "core/text.h"
#include "plan/catalogue.h"
#include "runtime/disk_cache.h"

namespace tilery {
namespace {

constexpr std::string_view usage = R"(Usage: compile_catalogue [OPTION]...
Compiles the wide cover, and fails on an error, a spill or a serialised MMA. A kernel that has passed with the same
sources and NVRTC is noted in the kernel cache, so a second run resumes the first.
  --target ARCH  Only for this one, such as sm_100a. It may be repeated.
  --filter TEXT  Only kernels with this in their names.
  --sample N     In place of the cover, N kernels for each target, drawn from all that it has.
  --seed S       Of that draw. The default is 0.
  --shard I/N    In place of the cover, each Nth of all kernels from the Ith on. 1/1 is everything.
  --jobs N       The default is one for each core.
  --count        Compiles nothing, and says how many there are.
)";

struct Options {
  std::vector<std::string_view> targets;
  std::string_view filter;
  std::size_t sample = 0;
  std::optional<std::size_t> seed;
  std::size_t shard = 1;
  std::optional<std::size_t> shards;
  std::size_t jobs = std::max(std::thread::hardware_concurrency(), 1U);
  bool only_counts = false;
};

std::size_t number_in(std::string_view text, std::string_view option, std::size_t least = 1) {
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least)
    throw InvalidArgument(concat(option, " needs a whole number from ", least, " on, not `", text, "`."));
  return number;
}

Options parse(const std::vector<std::string_view>& arguments) {
  Options options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string_view option = *next++;
    const auto value = [&] {
      if (next == arguments.end()) throw InvalidArgument(concat(option, " needs a value."));
      return *next++;
    };
    if (option == "--target") {
      const std::string_view target = value();
      describe_target(target, option);
      if (std::ranges::count(options.targets, target) == 0) options.targets.push_back(target);
    } else if (option == "--filter") {
      options.filter = value();
    } else if (option == "--sample") {
      options.sample = number_in(value(), option);
    } else if (option == "--seed") {
      options.seed = number_in(value(), option, 0);
    } else if (option == "--shard") {
      const std::string_view text = value();
      const std::size_t slash = text.find('/');
      if (slash == text.npos) throw InvalidArgument("--shard needs two numbers, such as 3/100.");
      options.shard = number_in(text.substr(0, slash), option);
      options.shards = number_in(text.substr(slash + 1), option, options.shard);
    } else if (option == "--jobs") {
      options.jobs = number_in(value(), option);
    } else if (option == "--count") {
      options.only_counts = true;
    } else {
      throw InvalidArgument(concat("there is no option `", option, "`."));
    }
  }
  if (options.sample > 0 && options.shards) throw InvalidArgument("give --sample or --shard, not both.");
  if (options.seed && options.sample == 0) throw InvalidArgument("--seed needs --sample.");
  if (options.targets.empty()) options.targets = known_architectures();
  return options;
}

std::vector<TargetKernel> chosen_kernels(const Options& options) {
  const auto is_left_out = [&](const KernelSource& source) {
    return source.name.find(options.filter) == source.name.npos;
  };
  std::vector<TargetKernel> kernels;
  if (options.sample == 0 && !options.shards) {
    kernels = wide_cover(options.targets);
    std::erase_if(kernels, [&](const TargetKernel& kernel) { return is_left_out(kernel.source); });
    return kernels;
  }
  for (const std::string_view target : options.targets) {
    const GpuDescription gpu = describe_target(target);
    std::vector<KernelSource> all = catalogue(Coverage::whole, gpu);
    std::erase_if(all, is_left_out);
    if (options.sample > 0) {
      // So a larger sample begins with the smaller one.
      std::ranges::shuffle(all, std::mt19937_64(options.seed.value_or(0) * 1000 + gpu.capability));
      all.resize(std::min(all.size(), options.sample));
    }
    for (std::size_t index = options.shard - 1; index < all.size(); index += options.shards.value_or(1))
      kernels.push_back({target, for_gpu(all[index], gpu)});
  }
  return kernels;
}

struct Verdict {
  bool is_old = false;
  std::string flaws;
};

Verdict judge(const KernelSource& source) {
  try {
    const NvrtcInfo nvrtc = nvrtc_info(source);
    std::string key =
        concat("sound with NVRTC ", nvrtc.major, '.', nvrtc.minor, ' ', source.least_registers, source.text);
    for (const std::string& flag : compile_flags(source)) key += flag;
    if (read_note(key)) return {.is_old = true};
    const std::string flaws = flaws_of(source, compile(source));
    return {.flaws = flaws.empty() ? try_write_note(key, source.name).value_or("") : flaws};
  } catch (const Error& error) {
    return {.flaws = error.what()};
  }
}

struct Counts {
  int kernels = 0;
  int passed = 0;
  int passed_before = 0;
  int failed = 0;
};

bool run(const Options& options) {
  const std::vector<TargetKernel> kernels = chosen_kernels(options);
  if (kernels.empty()) throw InvalidArgument("no kernel is left to compile.");
  std::map<std::string_view, Counts> counts;
  for (const TargetKernel& kernel : kernels) ++counts[kernel.target].kernels;

  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  Counts total{.kernels = static_cast<int>(kernels.size())};
  const auto work = [&] {
    for (std::size_t index = next++; index < kernels.size(); index = next++) {
      const auto& [target, source] = kernels[index];
      const auto [is_old, flaws] = judge(source);
      const std::scoped_lock lock(mutex);
      for (Counts* of : {&counts[target], &total})
        ++(is_old ? of->passed_before : flaws.empty() ? of->passed : of->failed);
      if (!flaws.empty()) std::cout << "FAILED " << source.name << " for " << source.arch << ": " << flaws << '\n';
      const int done = total.passed + total.passed_before + total.failed;
      if (!is_old && done % 100 == 0)
        std::cout << done << " of " << total.kernels << ", " << total.failed << " failed\n";
      std::cout.flush();
    }
  };
  if (!options.only_counts) {
    std::vector<std::jthread> threads(std::min(options.jobs, kernels.size()));
    for (std::jthread& thread : threads) thread = std::jthread(work);
  }

  const auto print = [](const auto&... cells) { ((std::cout << std::setw(15) << cells), ...) << '\n'; };
  const auto print_counts = [&](std::string_view name, const Counts& of) {
    print(name, of.kernels, of.passed, of.passed_before, of.failed);
  };
  print("target", "kernels", "passed", "passed before", "failed");
  for (const std::string_view target : options.targets) print_counts(target, counts[target]);
  print_counts("all", total);
  return total.failed == 0;
}

}  // namespace
}  // namespace tilery

int main(int argc, char** argv) {
  try {
    return tilery::run(tilery::parse({argv + 1, argv + argc})) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n' << tilery::usage;
    return 2;
  }
}
