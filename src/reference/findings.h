#pragma once

#include <algorithm>
#include <mutex>

#include "reference/check.h"

namespace tilery::reference {

/// Gathers the reports of many threads.
class Findings {
 public:
  /// Into one thread's report. The mismatch's index has only the batch's axes so far.
  static void record(CheckReport& part, std::int64_t row, std::int64_t column, Mismatch mismatch) {
    ++part.wrong;
    if (part.mismatches.size() == CheckReport::max_mismatches) return;
    mismatch.index.push_back(row);
    mismatch.index.push_back(column);
    part.mismatches.push_back(mismatch);
  }

  /// `complete` is called only for the mismatches that are among the first so far, so it may be slow.
  void add(const CheckReport& part, const auto& complete) {
    const std::scoped_lock lock(mutex_);
    report_.max_error = std::max(report_.max_error, part.max_error);
    report_.checked += part.checked;
    report_.wrong += part.wrong;
    auto& kept = report_.mismatches;
    for (const Mismatch& mismatch : part.mismatches) {
      const auto place =
          std::ranges::upper_bound(kept, mismatch.index, std::ranges::lexicographical_compare, &Mismatch::index);
      if (place - kept.begin() == CheckReport::max_mismatches) continue;
      complete(*kept.insert(place, mismatch));
      kept.resize(std::min(kept.size(), CheckReport::max_mismatches));
    }
  }
  void add(const CheckReport& part) {
    add(part, [](const Mismatch& /*mismatch*/) {});
  }

  [[nodiscard]] const CheckReport& report() const { return report_; }

 private:
  std::mutex mutex_;
  CheckReport report_;
};

}  // namespace tilery::reference
