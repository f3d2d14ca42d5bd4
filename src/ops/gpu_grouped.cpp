#include "ops/gpu_grouped.h"

namespace tilery {

GpuJob grouped_job(const std::shared_ptr<Driver>&, const GroupedOperands&, const GemmChoices&) {
  throw Unavailable("grouped_gemm: there is no kernel yet.");
}
GpuJob listed_job(const std::shared_ptr<Driver>&, std::span<const GemmOperands>, const GemmChoices&) {
  throw Unavailable("grouped_gemm: there is no kernel yet.");
}
GpuJob moe_job(const std::shared_ptr<Driver>&, const MoeOperands&, const GemmChoices&) {
  throw Unavailable("moe: there is no kernel yet.");
}

}  // namespace tilery
