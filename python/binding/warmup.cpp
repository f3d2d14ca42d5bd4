// What `warmup` asks of the library.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <tuple>
#include <vector>

#include "bindings.h"
#include "device.h"
#include "plan/attention_sizes.h"
#include "runtime/rehearsal.h"

namespace tilery::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

std::shared_ptr<Driver> driver_of(std::optional<int> gpu) {
  const nb::gil_scoped_release unlocked;
  return driver_for(to_device(gpu));
}

bool runs_kernels(std::optional<int> gpu) { return driver_of(gpu) != nullptr; }

std::vector<KernelSource> rehearse_calls(std::optional<int> gpu, const nb::callable& calls) {
  const std::shared_ptr<Driver> driver = driver_of(gpu);
  return driver ? rehearse(to_device(gpu), driver, [&] { calls(); }) : std::vector<KernelSource>();
}

/// An emulation covers only the thread that entered it, so the threads that load are handed the Driver.
struct DeviceLoader {
  std::shared_ptr<Driver> driver;
};

std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>> attention_sizes(std::int64_t max_tokens) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>> all;
  for (const auto& [batch, queries, keys] : telling_attention_sizes(max_tokens)) all.emplace_back(batch, queries, keys);
  return all;
}

}  // namespace

void bind_warmup(nb::module_& module) {
  module.def("runs_kernels", runs_kernels, "gpu"_a.none());
  module.def("rehearse", rehearse_calls, "gpu"_a.none(), "calls"_a);
  module.def("telling_attention_sizes", attention_sizes);
  nb::class_<DeviceLoader>(module, "DeviceLoader")
      .def(
          "__init__", [](DeviceLoader* self, std::optional<int> gpu) { new (self) DeviceLoader{driver_of(gpu)}; },
          "gpu"_a.none())
      .def(
          "load",
          [](const DeviceLoader& self, const KernelSource& source) {
            if (self.driver) self.driver->load(source);
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tilery::python
