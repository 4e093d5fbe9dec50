#include "convolution.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include "../vectorised.h"

namespace tcd {
namespace {

// A vector wider than the processor's own would be kept in memory, not in registers.
using Floats16 = float __attribute__((vector_size(16 * sizeof(float))));
using Floats8 = float __attribute__((vector_size(8 * sizeof(float))));
using Floats4 = float __attribute__((vector_size(4 * sizeof(float))));
constexpr int kVoxels = 6;  // Summed at once. With AVX2, more would not fit in the registers.

// `corners` gives, for each output voxel, where its 3×3×3 patch starts in the padded image.
template <typename Vector>
void sum_patches(Convolution layer, const float* padded, std::size_t row, std::size_t plane,
                 const std::size_t* corners, int count, const float* kernel, const float* bias,
                 float* out) {
    constexpr int kWidth = sizeof(Vector) / sizeof(float), kParts = kLanes / kWidth;
    for (int first = 0; first < count; first += kVoxels) {
        const float* patches[kVoxels];
        for (int v = 0; v < kVoxels; ++v) {
            patches[v] = padded + corners[std::min(first + v, count - 1)];
        }
        for (int channel = 0; channel < layer.outputs; channel += kLanes) {
            Vector sums[kVoxels][kParts] = {}, taps[kParts];
            const float* next = kernel + channel;
            for (int line = 0; line < 9; ++line) {
                const std::size_t start = line / 3 * plane + line % 3 * row;
                for (std::size_t i = start; i < start + 3 * layer.inputs; ++i) {
#pragma GCC unroll 4
                    for (int part = 0; part < kParts; ++part)
                        std::memcpy(&taps[part], next + part * kWidth, sizeof(Vector));
#pragma GCC unroll 6
                    for (int v = 0; v < kVoxels; ++v) {
#pragma GCC unroll 4
                        for (int part = 0; part < kParts; ++part)
                            sums[v][part] += patches[v][i] * taps[part];
                    }
                    next += layer.outputs;
                }
            }
#pragma GCC unroll 6
            for (int v = 0; v < kVoxels; ++v) {
                // Voxels past the end repeat the last one, and write it again.
                float* voxel = out + std::size_t(std::min(first + v, count - 1)) * layer.outputs;
#pragma GCC unroll 4
                for (int part = 0; part < kParts; ++part) {
                    Vector total;
                    std::memcpy(&total, bias + channel + part * kWidth, sizeof total);
                    total += sums[v][part];
                    total = total < 0 ? Vector{} : total;
                    std::memcpy(voxel + channel + part * kWidth, &total, sizeof total);
                }
            }
        }
    }
}

template <typename Vector>
void sum_on_this_cpu(Convolution layer, const float* padded, std::size_t row, std::size_t plane,
                     const std::vector<std::size_t>& corners, const float* kernel,
                     const float* bias, float* out) {
    vectorised<sum_patches<Vector>>(layer, padded, row, plane, corners.data(),
                                    static_cast<int>(corners.size()), kernel, bias, out);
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
    const std::string_view set = instruction_set();
    const auto sum = set == "AVX-512" ? sum_on_this_cpu<Floats16>
                     : set == "AVX2"  ? sum_on_this_cpu<Floats8>
                                      : sum_on_this_cpu<Floats4>;
    sum(layer, padded.data(), row, plane, corners, kernel, bias, out);
}

}  // namespace tcd
