// Which instructions the kernels use. Every level gives the same results.
#pragma once

#include <string>
#include <vector>

#if defined(__x86_64__)
#define FEEDLINE_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt,sse4.2")))
#define FEEDLINE_AVX512                                                      \
  __attribute__((                                                            \
      target("avx2,bmi,bmi2,popcnt,sse4.2,pclmul,avx512f,avx512bw,avx512vl," \
             "avx512vbmi,avx512vbmi2,vpclmulqdq")))
#elif defined(__aarch64__) && defined(__clang__)
#define FEEDLINE_ARM_CRC __attribute__((target("crc")))
#elif defined(__aarch64__)
#define FEEDLINE_ARM_CRC __attribute__((target("+crc")))
#endif

namespace feedline {

enum class Isa { kPortable, kAvx2, kAvx512, kArmCrc };

// The levels that this CPU runs, slowest first.
const std::vector<Isa>& supported_isas();
const char* isa_name(Isa isa);

// The fastest supported level, unless a test chose another.
Isa active_isa();
void use_isa(Isa isa);

}  // namespace feedline
