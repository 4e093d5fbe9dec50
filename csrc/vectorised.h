// Run-time choice of instruction set, so that one build runs on any x86-64.
#pragma once

#include <cstdlib>
#include <string_view>

#if defined(__x86_64__)
// GCC 12 warns of its own header (bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

namespace tcd {

#if defined(__x86_64__)
#define TCD_AVX2 __attribute__((target("avx2,fma")))
#define TCD_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx2,fma")))

enum Vectors { SSE2, AVX2, AVX512 };

// The widest that the processor has, unless PyTorch's own variable asks for less.
inline Vectors vectors() {
    static const Vectors chosen = [] {
        const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
        const std::string_view most = variable ? variable : "";
        if (most == "default" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
            return SSE2;
        const bool wide = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
        return wide && most != "avx2" ? AVX512 : AVX2;
    }();
    return chosen;
}

template <typename Work>
TCD_AVX2 __attribute__((flatten)) auto with_avx2(Work&& work) {
    return work();
}

template <typename Work>
TCD_AVX512 __attribute__((flatten)) auto with_avx512(Work&& work) {
    return work();
}
#endif

// Compiles `work`, and all it calls, once for each instruction set, and runs the best one here.
template <typename Work>
__attribute__((flatten)) auto vectorised(Work work) {
#if defined(__x86_64__)
    if (vectors() == AVX512) return with_avx512(work);
    if (vectors() == AVX2) return with_avx2(work);
#endif
    return work();
}

template <auto Kernel, typename... Arguments>
auto vectorised(Arguments... arguments) {
    return vectorised([=] { return Kernel(arguments...); });
}

inline const char* instruction_set() {
#if defined(__x86_64__)
    return vectors() == AVX512 ? "AVX-512" : vectors() == AVX2 ? "AVX2" : "SSE2";
#elif defined(__aarch64__)
    return "NEON";
#else
    return "portable";
#endif
}

}  // namespace tcd
