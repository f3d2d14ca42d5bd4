#include "plan/targets.h"

#include "core/text.h"

namespace tilery {

GpuDescription describe_target(std::string_view arch) {
  if (arch != "sm_90a") refuse("`--arch` is \"", arch, "\", but must be sm_90a.");
  // The name is the driver's for an H100 SXM, so that a tuning file made on one applies.
  return {.name = "NVIDIA H100 80GB HBM3",
          .capability = 90,
          .sm_count = 132,
          .shared_bytes_per_cta = 232448,
          .l2_bytes = std::size_t{50} << 20,
          .memory_bytes = std::size_t{80} << 30};
}

}  // namespace tilery
