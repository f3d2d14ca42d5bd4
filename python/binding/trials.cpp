// What the command line runs: trials on made-up inputs, and the checker.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "array.h"
#include "bindings.h"
#include "core/text.h"
#include "ops/gemm.h"
#include "reference/check.h"
#include "trial/gemm_trial.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

Device to_device(std::optional<int> gpu) { return gpu ? Device::cuda(*gpu) : Device::cpu(); }

void init_case(GemmCase* self, std::int64_t m, std::int64_t n, std::int64_t k, std::optional<std::int64_t> batch,
               const std::string& a_type, const std::string& b_type, const std::string& d_type, bool a_column_major,
               bool b_column_major, double alpha, std::optional<double> beta, bool bias, const std::string& activation,
               const GemmChoices& choices, std::uint64_t seed) {
  GemmCase test;
  test.m = m;
  test.n = n;
  test.k = k;
  if (batch) test.a_batch = test.b_batch = Dims{*batch};
  test.a_type = parse_dtype(a_type, "gemm: `--a`");
  test.b_type = parse_dtype(b_type, "gemm: `--b`");
  test.d_type = parse_dtype(d_type, "gemm: `--out`");
  test.a.column_major = a_column_major;
  test.b.column_major = b_column_major;
  test.alpha = alpha;
  test.beta = beta;
  test.bias = bias;
  test.activation = parse_activation(activation);
  test.choices = choices;
  test.seed = seed;
  new (self) GemmCase(std::move(test));
}

/// The number of wrong elements in a tensor-core product, given host copies.
std::int64_t count_wrong(nb::handle a_object, nb::handle b_object, nb::handle d_object) {
  const Array a(a_object, "a");
  const Array b(b_object, "b");
  const Array d(d_object, "out");
  if (a.view().device != Device::cpu()) refuse("check: `a` is on ", a.view().device, ". Copy the tensors to the CPU.");
  const nb::gil_scoped_release unlocked;
  return reference::check_gemm(validate_gemm(a.view(), b.view(), d.view(), {}), CheckMode::bounded).wrong;
}

}  // namespace

void bind_trials(nb::module_& module) {
  nb::class_<GemmCase>(module, "GemmCase")
      .def("__init__", init_case, "m"_a, "n"_a, "k"_a, "batch"_a.none(), "a_type"_a, "b_type"_a, "d_type"_a,
           "a_column_major"_a, "b_column_major"_a, "alpha"_a, "beta"_a.none(), "bias"_a, "activation"_a, "choices"_a,
           "seed"_a)
      .def_ro("name", &GemmCase::name);

  nb::class_<Mismatch>(module, "Mismatch")
      .def_prop_ro("index", [](const Mismatch& self) { return std::vector(self.index.begin(), self.index.end()); })
      .def_ro("got", &Mismatch::got)
      .def_ro("expected", &Mismatch::expected)
      .def_ro("tolerance", &Mismatch::tolerance);

  nb::class_<TrialReport>(module, "TrialReport")
      .def_ro("device", &TrialReport::device)
      .def_ro("kernel", &TrialReport::kernel)
      .def_ro("passed", &TrialReport::passed)
      .def_ro("max_error", &TrialReport::max_error)
      .def_ro("checked", &TrialReport::checked)
      .def_ro("wrong", &TrialReport::wrong)
      .def_ro("stray_writes", &TrialReport::stray_writes)
      .def_ro("mismatches", &TrialReport::mismatches)
      .def_ro("output_hash", &TrialReport::output_hash)
      .def_ro("time_us", &TrialReport::time_us);

  module.def(
      "run_trial",
      [](const GemmCase& test, std::optional<int> gpu, bool timed) { return run_trial(test, to_device(gpu), timed); },
      "case"_a, "gpu"_a.none(), "timed"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("selftest_cases", [](std::optional<int> gpu) { return selftest_cases(to_device(gpu)); }, "gpu"_a.none());
  module.def("count_wrong", count_wrong);
}

}  // namespace tilery::python
