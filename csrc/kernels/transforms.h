// The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
//
// A block is a run of strips, counted through all samples. Its planes are (planes, tiles,
// channels), one for each of a tile's 6x6 transformed values. After nearest 2x upsampling the value
// at -1 is always zero, which leaves 5x5.
#pragma once

#include <vector>

#include "../parallel.h"
#include "features.h"

namespace tcd {

constexpr int LINE = 16;  // Values in a cache line.

// Aligned memory that the calling thread keeps, one piece for each `Use`.
template <typename Use>
float* thread_scratch(Index values) {
    struct alignas(64) Line {
        float values[LINE];
    };
    thread_local std::vector<Line> scratch;
    const std::size_t lines = (values + LINE - 1) / LINE;
    if (scratch.size() < lines) scratch = std::vector<Line>(lines);
    return reinterpret_cast<float*>(scratch.data());
}

struct Block {
    int first_strip, strips, tiles;
    bool upsampled;
};

// Planes lie an odd number of cache lines apart, so that they do not compete for the same sets.
inline Index plane_step(Block block, int channels) {
    return ((Index{block.tiles} * channels + LINE - 1) / LINE | 1) * LINE;
}

// `terms` is the table of adagn.h: with it, the norm and SiLU come first. It may be null.
void winograd_input(Pair<const float> x, const float* terms, Block block, float* planes, Team team);

// Adds `bias` and `residual`, which may be null, and measures each strip of the result.
void winograd_output(const float* planes, Block block, const float* bias, const float* residual,
                     Output out, float* moments, Team team);

// The transpose of the output transform: takes a result's gradient to its planes.
void winograd_upstream(Input upstream, Block block, float* planes, Team team);

}  // namespace tcd
