#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "emulator/ptx/module.h"

namespace tilery::emulator {

struct Register {
  int bits = 0;
  int number = -1;  // Until it is used.
};

/// The nested blocks of one entry, each with its own registers and labels.
class Scopes {
 public:
  void open(int line);
  void close() { current_ = scopes_[current_].parent; }
  [[nodiscard]] bool all_closed() const { return current_ < 0; }

  /// With a count, declares `name` followed by each number below it.
  void declare_registers(std::string_view name, std::optional<std::int64_t> count, int bits);
  void declare_label(std::string_view name, std::size_t statement, int line);
  /// Registers are numbered as they are first used, so that one which is only declared costs nothing.
  std::optional<Register> find_register(std::string_view name);
  [[nodiscard]] int registers_used() const { return registers_used_; }

  /// A label may follow its use, so each statement's block is noted, and its labels are looked up at the end.
  void note_statement() { scope_of_statement_.push_back(current_); }
  void resolve_labels(std::vector<Statement>& statements) const;

 private:
  struct Family {
    std::int64_t count;
    int bits;
  };

  struct Scope {
    int parent = -1;
    int depth = 0;
    std::map<std::string_view, Family> families;
    std::map<std::string_view, Register> registers;
    std::map<std::string_view, std::size_t> labels;
  };

  std::vector<Scope> scopes_;
  std::vector<int> scope_of_statement_;
  int current_ = -1;
  int registers_used_ = 0;
};

}  // namespace tilery::emulator
