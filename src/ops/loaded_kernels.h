// Plans and loaded kernels, remembered by each thread so that a warm call neither plans nor takes a lock.
#pragma once

#include <memory>

#include "plan/gemm_planner.h"
#include "runtime/driver.h"

namespace tilery {

struct Sm90Launch {
  Sm90Plan plan;
  Kernel kernel;
  LaunchShape shape;  // With as many CTAs as may be resident.
};

Sm90Launch plan_and_load(const std::shared_ptr<Driver>& driver, const GemmProblem& problem, const GemmChoices& choices);

Kernel load_repack(const std::shared_ptr<Driver>& driver);

}  // namespace tilery
