#include "convolution.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "../vectorised.h"

namespace tcd {
namespace {

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
constexpr int kVoxels = 6;  // Summed at once. With AVX2, more would not fit in the registers.

// `corners` gives, for each output voxel, where its 3×3×3 patch starts in the padded image.
void sum_patches(Convolution layer, const float* padded, std::size_t row, std::size_t plane,
                 const std::size_t* corners, int count, const float* kernel, const float* bias,
                 float* out) {
    for (int first = 0; first < count; first += kVoxels) {
        const float* patches[kVoxels];
        for (int v = 0; v < kVoxels; ++v) {
            patches[v] = padded + corners[std::min(first + v, count - 1)];
        }
        for (int channel = 0; channel < layer.outputs; channel += kLanes) {
            Lanes sums[kVoxels] = {}, taps;
            const float* next = kernel + channel;
            for (int line = 0; line < 9; ++line) {
                const std::size_t start = line / 3 * plane + line % 3 * row;
                for (std::size_t i = start; i < start + 3 * layer.inputs; ++i) {
                    std::memcpy(&taps, next, sizeof taps);
                    next += layer.outputs;
                    for (int v = 0; v < kVoxels; ++v) sums[v] += patches[v][i] * taps;
                }
            }
            float totals[kVoxels][kLanes];
            for (int v = 0; v < kVoxels; ++v) std::memcpy(totals[v], &sums[v], sizeof taps);
            for (int v = 0; v < std::min(kVoxels, count - first); ++v) {
                float* voxel = out + std::size_t(first + v) * layer.outputs + channel;
                for (int lane = 0; lane < kLanes; ++lane) {
                    voxel[lane] = std::max(totals[v][lane] + bias[channel + lane], 0.0f);
                }
            }
        }
    }
}

}  // namespace

void convolve_relu(Convolution layer, const float* image, const float* kernel, const float* bias,
                   float* out) {
    const auto [depth, height, width] = layer.extent;
    const std::size_t voxel = layer.inputs, row = (width + 2) * voxel, plane = (height + 2) * row;
    std::vector<float> padded((depth + 2) * plane);
    for (int k = 1; k <= depth; ++k) {
        for (int j = 1; j <= height; ++j, image += width * voxel) {
            std::copy_n(image, width * voxel, &padded[k * plane + j * row + voxel]);
        }
    }
    std::vector<std::size_t> corners;
    for (int k = 0; k < depth; k += layer.stride) {
        for (int j = 0; j < height; j += layer.stride) {
            for (int i = 0; i < width; i += layer.stride) {
                corners.push_back(k * plane + j * row + i * voxel);
            }
        }
    }
    vectorised<sum_patches>(layer, padded.data(), row, plane, corners.data(),
                            static_cast<int>(corners.size()), kernel, bias, out);
}

}  // namespace tcd
