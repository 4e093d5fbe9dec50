// What every image routine shares: the size of a row-major slice, and run-time vector dispatch.
#pragma once

#include <cstddef>
#include <cstdint>

// The loader picks the AVX2 clone where the processor has it, so one build runs on any x86-64.
#if defined(__x86_64__) && defined(__GLIBC__)
#define TCD_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define TCD_VECTORISED
#endif

namespace tcd {

struct Pixel {
    int row;
    int column;
};

struct Size {
    int rows;
    int columns;

    std::size_t pixels() const { return static_cast<std::size_t>(rows) * columns; }
    std::size_t row_start(int row) const { return static_cast<std::size_t>(row) * columns; }
    std::size_t index(Pixel pixel) const { return row_start(pixel.row) + pixel.column; }
};

}  // namespace tcd
