// Run-time choice of instruction set, so that one build runs on any x86-64.
#pragma once

namespace tcd {

#if defined(__x86_64__)
inline bool wide_vectors() {
    static const bool supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return supported;
}

template <typename Work>
__attribute__((target("avx2,fma"), flatten)) auto with_avx2(Work& work) {
    return work();
}
#endif

// Compiles `work`, and all it calls, once for each instruction set, and runs the best one here.
template <typename Work>
__attribute__((flatten)) auto vectorised(Work work) {
#if defined(__x86_64__)
    if (wide_vectors()) return with_avx2(work);
#endif
    return work();
}

template <auto Kernel, typename... Arguments>
auto vectorised(Arguments... arguments) {
    return vectorised([=] { return Kernel(arguments...); });
}

inline const char* instruction_set() {
#if defined(__x86_64__)
    return wide_vectors() ? "AVX2" : "SSE2";
#elif defined(__aarch64__)
    return "NEON";
#else
    return "portable";
#endif
}

}  // namespace tcd
