// Branches, exits, the order of grids, and the trade in registers.
#include "emulator/step.h"

namespace tilery::emulator {
namespace {

void decode_branch(Decoder& d) {
  d.take("uni");
  d.emit([target = d.label()](Step& step) { step.jump_to_statement = target; });
}

void decode_exit(Decoder& d) {
  d.take("uni");
  d.emit([](Step& step) {
    ++step.progress.effects;
    exit_lanes(step.origin, step.lanes);
  });
}

void decode_setmaxnreg(Decoder& d) {
  const bool grows = d.require_any({"dec", "inc"}) == 1;
  for (const char* modifier : {"sync", "aligned", "u32"}) d.require(modifier);
  const auto limit = static_cast<unsigned>(d.immediate(24, 256));
  if (limit % 8 != 0) d.malformed("the count must be a multiple of 8");
  d.emit([=](Step& step) {
    if (!step.converged()) return;
    Warp& warp = step.warp;
    if (grows ? limit < warp.register_limit : limit > warp.register_limit) {
      step.fail(Fault::illegal, "the warp has ", warp.register_limit, " registers, so this goes the wrong way.");
    }
    const unsigned available = warp.register_limit + warp.cta.spare_registers;
    if (limit > available) {
      return step.wait([&] {
        return concat(limit - warp.register_limit, " more registers, of which other warps have given up ",
                      warp.cta.spare_registers);
      });
    }
    warp.cta.spare_registers = available - limit;
    warp.register_limit = limit;
    ++step.progress.effects;
  });
}

}  // namespace

void add_control(Opcodes& opcodes) {
  opcodes["bra"] = decode_branch;
  opcodes["ret"] = decode_exit;
  opcodes["exit"] = decode_exit;
  opcodes["setmaxnreg"] = decode_setmaxnreg;
  opcodes["trap"] = [](Decoder& d) { d.emit([](Step& step) { step.fail(Fault::illegal, "it traps."); }); };
  opcodes["nanosleep.u32"] = [](Decoder& d) {
    d.source();
    d.emit([](Step&) {});
  };
  // Launches run one after another, so these only show whether the kernel would have waited.
  opcodes["griddepcontrol.launch_dependents"] = [](Decoder& d) { d.emit([](Step&) {}); };
  opcodes["griddepcontrol.wait"] = [](Decoder& d) {
    d.emit([](Step& step) { step.warp.clock.seen.raise(earlier_grids, 1); });
  };
}

}  // namespace tilery::emulator
