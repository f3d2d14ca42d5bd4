// The two ways in which a trial passes a list of groups: as it is, or described in the device's memory.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/driver.h"
#include "tilery/device_groups.h"
#include "tilery/grouped.h"
#include "trial/grouped_trial.h"

namespace tilery {

/// It refers to the case and the groups.
class ListedCall {
 public:
  ListedCall(const GroupedCase& test, std::span<const GemmGroup> groups, Device device, Driver* driver);

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] std::string describe() const;
  void run(Workspace workspace, Stream stream = nullptr) const;

 private:
  /// Calls a function with the arguments of `grouped_gemm`.
  auto call(const auto& function, Workspace workspace = {}, Stream stream = nullptr) const;

  const GroupedCase& test_;
  std::span<const GemmGroup> groups_;
  std::vector<GroupDescription> descriptions_;
  std::vector<ImaginaryDescription> imaginary_;
  std::optional<DeviceBuffer> remote_;
  std::optional<DeviceBuffer> remote_imaginary_;
  DeviceGroups described_;
};

}  // namespace tilery
