#include "emulator/ptx/scopes.h"

#include <charconv>

#include "emulator/ptx/lexer.h"

namespace tilery::emulator {

void Scopes::open(int line) {
  constexpr int deepest = 64;
  const int depth = all_closed() ? 1 : scopes_[current_].depth + 1;
  if (depth > deepest) refuse_line(line, "blocks are nested more than ", deepest, " deep.");
  scopes_.push_back({.parent = current_, .depth = depth});
  current_ = static_cast<int>(scopes_.size()) - 1;
}

void Scopes::declare_registers(std::string_view name, std::optional<std::int64_t> count, int bits) {
  if (count) {
    scopes_[current_].families[name] = {.count = *count, .bits = bits};
  } else {
    scopes_[current_].registers.emplace(name, Register{.bits = bits});
  }
}

void Scopes::declare_label(std::string_view name, std::size_t statement, int line) {
  if (!scopes_[current_].labels.emplace(name, statement).second)
    refuse_line(line, "the label `", name, "` is defined twice.");
}

std::optional<Register> Scopes::find_register(std::string_view name) {
  const std::string_view family_name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  std::int64_t number = 0;
  const bool numbered =
      std::from_chars(name.data() + family_name.size(), name.data() + name.size(), number).ec == std::errc{};
  for (int index = current_; index >= 0; index = scopes_[index].parent) {
    Scope& scope = scopes_[index];
    const auto family = scope.families.find(family_name);
    if (numbered && family != scope.families.end() && number < family->second.count)
      scope.registers.emplace(name, Register{.bits = family->second.bits});
    if (const auto found = scope.registers.find(name); found != scope.registers.end()) {
      if (found->second.number < 0) found->second.number = registers_used_++;
      return found->second;
    }
  }
  return {};
}

void Scopes::resolve_labels(std::vector<Statement>& statements) const {
  for (std::size_t i = 0; i < statements.size(); ++i) {
    for (Operand& operand : statements[i].operands) {
      for (int index = scope_of_statement_[i]; index >= 0 && operand.kind == Operand::Kind::name;
           index = scopes_[index].parent) {
        const auto label = scopes_[index].labels.find(operand.name);
        if (label == scopes_[index].labels.end()) continue;
        operand.kind = Operand::Kind::label;
        operand.value = static_cast<std::int64_t>(label->second);
        statements[label->second].labelled = true;
      }
    }
  }
}

}  // namespace tilery::emulator
