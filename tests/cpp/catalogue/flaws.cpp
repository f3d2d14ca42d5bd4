#include "catalogue/flaws.h"

#include <regex>

#include "core/text.h"

namespace tilery {

// ptxas reports most of these as mere information, though each costs a large part of the speed.
std::string flaws_of(const KernelSource& source, const CompiledKernel& kernel) {
  const auto has = [](const std::string& text, const std::string& part) { return text.find(part) != text.npos; };
  std::string flaws;
  if (!has(kernel.log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
    flaws += "It spills, or has a stack. ";
  if (has(kernel.log, "C75")) flaws += "Its MMAs are serialised. ";
  // From 12.8, NVRTC says of every kernel for Volta that it will drop that architecture.
  if (std::regex_search(kernel.log, std::regex("warning(?!: Architectures prior to)"))) flaws += "The compiler warns. ";
  if (has(kernel.cubin, "__cuda_syscall")) flaws += "The assembler has made a call of an instruction. ";
  const bool moves_registers = source.least_registers > 0 || has(kernel.ptx, "setmaxnreg");
  if (moves_registers && !has(kernel.log, concat("Used ", source.least_registers, " registers")))
    flaws += concat("It does not start with ", source.least_registers, " registers. ");
  return flaws.empty() ? flaws : concat(flaws, '\n', kernel.log);
}

}  // namespace tilery
