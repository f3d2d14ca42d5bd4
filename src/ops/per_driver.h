#pragma once

#include <memory>
#include <vector>

#include "runtime/driver.h"

namespace tilery {

/// What `make()` gave the first time that this thread asked with this Driver and key. Each thread keeps its own short
/// list, so that a warm call takes no lock. Each call site, having its own type of `make`, has its own list.
template <class Key, class Make>
auto per_driver(const std::shared_ptr<Driver>& driver, const Key& key, Make make) {
  struct Entry {
    std::weak_ptr<Driver> driver;
    Key key;
    decltype(make()) value;
  };
  thread_local std::vector<Entry> entries;
  for (const Entry& entry : entries) {
    if (entry.key == key && !entry.driver.owner_before(driver) && !driver.owner_before(entry.driver))
      return entry.value;
  }
  const auto value = make();
  std::erase_if(entries, [](const Entry& entry) { return entry.driver.expired(); });
  entries.push_back({driver, key, value});
  return value;
}

}  // namespace tilery
