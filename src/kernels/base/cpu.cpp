#include "base/cpu.h"

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace feedline {
namespace {

std::vector<Isa> detect() {
  std::vector<Isa> found{Isa::kPortable};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return found;
  found.push_back(Isa::kAvx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
      __builtin_cpu_supports("vpclmulqdq")) {
    found.push_back(Isa::kAvx512);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_CRC32) found.push_back(Isa::kArmCrc);
#elif defined(__aarch64__) && defined(__APPLE__)
  found.push_back(Isa::kArmCrc);
#endif
  return found;
}

std::atomic<Isa> active{supported_isas().back()};

}  // namespace

const std::vector<Isa>& supported_isas() {
  static const std::vector<Isa> found = detect();
  return found;
}

const char* isa_name(Isa isa) {
  static const char* const kNames[] = {"portable", "avx2", "avx512", "arm-crc"};
  return kNames[static_cast<int>(isa)];
}

Isa active_isa() { return active.load(std::memory_order_relaxed); }

void use_isa(Isa isa) { active.store(isa, std::memory_order_relaxed); }

}  // namespace feedline
