// However real PTX is damaged, the emulator refuses it with a line, reports a fault or runs it. It never crashes.
#include <gmock/gmock.h>

#include <array>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/text.h"
#include "emulator/launch.h"
#include "emulator/tensor_map.h"
#include "recording_driver.h"
#include "runtime/compiler.h"
#include "tilery/gemm.h"

namespace tilery::emulator {
namespace {

constexpr int mutants_of_each_kind = 100;

/// Keeps the PTX of a launch, and gives it tensor maps that the emulator can read.
class PtxDriver : public RecordingDriver {
 public:
  Kernel load(const KernelSource& source) override {
    ptx = compile(source, /*line_info=*/true).ptx;
    return RecordingDriver::load(source);
  }
  TensorMap encode(const TensorMapSpec& spec) override { return encode_tensor_map(spec); }

  std::string ptx;
};

enum class Outcome : unsigned char { refused, launch_refused, faulted, ran };

/// A GEMM of one tile, ready to be launched with other PTX.
class Mutants : public testing::Test {
 protected:
  void SetUp() override {
    const DriverOverride recording(Device::cpu(), driver_);
    const auto view = [&](int index) {
      return TensorView(static_cast<void*>(matrices_[index].data()), bf16, {side, side});
    };
    gemm(view(0), view(1), view(2), {},
         {.kernel = "sm90_single",
          .tile = TileShape{side, side},
          .stages = 2,
          .schedule = Schedule::data_parallel,
          .swap_operands = false});
    ASSERT_EQ(driver_->launches.size(), 1);
    ASSERT_EQ(attempt(ptx()), Outcome::ran);
  }

  [[nodiscard]] const std::string& ptx() const { return driver_->ptx; }
  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Any other exception fails the test.
  Outcome attempt(const std::string& text) {
    const RecordingDriver::Launch& launch = driver_->launches[0];
    const auto begin = reinterpret_cast<std::uintptr_t>(matrices_.data());
    try {
      run({.program = decode_program(text, ""),
           .options = {.seed = random_(), .budget = 40'000},
           .grid = {launch.shape.ctas, 1, 1},
           .block = {launch.shape.threads, 1, 1},
           .cluster = {launch.shape.cluster_ctas, 1, 1},
           .dynamic_shared_bytes = launch.shape.shared_bytes,
           .parameters = launch.argument,
           .regions = {{.begin = begin, .end = begin + sizeof matrices_, .writable = true}},
           .dependent = true});
      return Outcome::ran;
    } catch (const KernelFault&) {
      return Outcome::faulted;
    } catch (const InvalidArgument& error) {
      if (std::string_view(error.what()).starts_with("launch: ")) return Outcome::launch_refused;
      EXPECT_THAT(error.what(), testing::ContainsRegex("^PTX line [1-9][0-9]*: "));
      return Outcome::refused;
    }
  }

 private:
  static constexpr int side = 64;

  std::shared_ptr<PtxDriver> driver_ = std::make_shared<PtxDriver>();
  std::mt19937_64 random_{static_cast<std::uint64_t>(
      GTEST_FLAG_GET(random_seed))};  // 0, unless --gtest_random_seed asks for other mutants.
  alignas(16) std::array<std::array<std::uint16_t, std::size_t{side} * side>, 3> matrices_{};
};

TEST_F(Mutants, ThatEndBeforeTheKernelDoesAreRefused) {
  const std::size_t last_brace = ptx().find('}', ptx().rfind("ret;"));
  ASSERT_NE(last_brace, std::string::npos);
  for (const std::size_t size : {std::size_t{0}, last_brace})
    EXPECT_EQ(attempt(ptx().substr(0, size)), Outcome::refused);
  for (int i = 0; i < mutants_of_each_kind; ++i) {
    const std::size_t size = below(last_brace);
    EXPECT_EQ(attempt(ptx().substr(0, size)), Outcome::refused) << size;
  }
}

TEST_F(Mutants, AreRefusedReportedOrRun) {
  std::vector<std::string> original;
  std::vector<std::size_t> code;  // The lines that are not blank, comments or line information.
  std::istringstream in(ptx());
  for (std::string line; std::getline(in, line); original.push_back(line)) {
    if (line.find_first_of(";{}") != std::string::npos) code.push_back(original.size());
  }

  using Line = std::string&;
  const auto replace_number = [&](Line line, const std::string& number) {
    const std::size_t at = line.find_first_of("0123456789", line.find_last_of(" +", below(line.size()) + 24) + 1);
    if (at != std::string::npos) line.replace(at, line.find_first_not_of("0123456789", at) - at, number);
  };
  const std::array huge{
      "255", "65536", "2147483647", "4294967295", "9223372036854775807", "-1", "99999999999999999999"};
  const std::pair<std::string, std::function<void(Line, Line)>> mutations[] = {
      {"deleted line", [](Line line, Line) { line.clear(); }},
      {"swapped lines", [](Line line, Line other) { line.swap(other); }},
      {"duplicated line", [](Line line, Line other) { line += '\n' + other; }},
      {"flipped bit",
       [&](Line line, Line) {
         const std::size_t at = below(line.size());
         line[at] = static_cast<char>(line[at] ^ 1 << below(8));
       }},
      {"small number", [&](Line line, Line) { replace_number(line, concat(below(64))); }},
      {"huge number", [&](Line line, Line) { replace_number(line, huge[below(huge.size())]); }},
      {"stray bracket",
       [&](Line line, Line) {
         const char bracket = "{}[]()"[below(6)];
         line.insert(below(line.size()), 1, bracket);
       }},
  };

  std::map<Outcome, int> counts;
  for (const auto& [name, mutate] : mutations) {
    for (int i = 0; i < mutants_of_each_kind; ++i) {
      std::vector<std::string> lines = original;
      const std::size_t one = code[below(code.size())];
      const std::size_t other = code[below(code.size())];
      mutate(lines[one], lines[other]);
      SCOPED_TRACE(concat(name, ": `", original[one], "` became `", lines[one], '`'));
      std::string text;
      for (const std::string& line : lines) (text += line) += '\n';
      EXPECT_NO_THROW(++counts[attempt(text)]);
    }
  }
  for (const Outcome outcome : {Outcome::refused, Outcome::faulted, Outcome::ran}) EXPECT_GE(counts[outcome], 20);
}

TEST_F(Mutants, WhoseParametersDifferAreNotLaunched) {
  std::string text = ptx();
  text.insert(text.find('[', text.find(".param")) + 1, "1");
  EXPECT_EQ(attempt(text), Outcome::launch_refused);
}

}  // namespace
}  // namespace tilery::emulator
