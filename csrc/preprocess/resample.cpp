#include "resample.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "../vectorised.h"

namespace tcd {
namespace {

using Index = std::ptrdiff_t;
using Four = float __attribute__((vector_size(4 * sizeof(float))));

constexpr float POLE = -0.26794919f;  // √3 − 2.
constexpr int SPLINE_MARGIN = 12;     // The pole's twelfth power is below float32's precision.

// A copy with a margin on all sides, so that no sample needs its neighbours' indices checked.
struct Padded {
    int margin;
    Shape shape;
    Index row, plane;
    std::vector<float> values;

    Padded(const Resampling& job, int margin, bool repeat_edges)
        : margin(margin),
          shape{job.from[0] + 2 * margin, job.from[1] + 2 * margin, job.from[2] + 2 * margin},
          row(shape[2]),
          plane(row * shape[1]),
          values(plane * shape[0]) {
        const auto [depth, height, width] = job.from;
        for (int k = -margin; k < depth + margin; ++k) {
            for (int j = -margin; j < height + margin; ++j) {
                const Index near_k = std::clamp(k, 0, depth - 1),
                            near_j = std::clamp(j, 0, height - 1);
                if (!repeat_edges && (k != near_k || j != near_j)) continue;
                const float* from = job.values + (near_k * height + near_j) * width;
                float* to = &values[(k + margin) * plane + (j + margin) * row];
                std::copy_n(from, width, to + margin);
                if (!repeat_edges) continue;
                std::fill_n(to, margin, from[0]);
                std::fill_n(to + margin + width, margin, from[width - 1]);
            }
        }
    }
};

// Fills `out` with sample(the voxel before each point, how far past it along each axis).
// Points are held `reach` voxels inside the padded volume.
template <typename Sample>
void for_points(const Resampling& job, const Padded& source, int reach, float* out, Sample sample) {
    const int count = job.to[2];
    std::vector<int> before(3 * count);
    std::vector<float> past(3 * count);
    for (int k = 0; k < job.to[0]; ++k) {
        for (int j = 0; j < job.to[1]; ++j) {
            for (int axis = 0; axis < 3; ++axis) {
                const double* m = job.affine + 4 * axis;
                const double start = m[0] * k + m[1] * j + m[3] + source.margin, step = m[2];
                const double least = reach, most = source.shape[axis] - 2 - reach;
                for (int i = 0; i < count; ++i) {
                    const double at = std::min(most, std::max(least, start + step * i));
                    before[axis * count + i] = static_cast<int>(at);
                    past[axis * count + i] = at - static_cast<int>(at);
                }
            }
            for (int i = 0; i < count; ++i) {
                const Index voxel = before[i] * source.plane + before[count + i] * source.row +
                                    before[2 * count + i];
                *out++ =
                    sample(&source.values[voxel], past[i], past[count + i], past[2 * count + i]);
            }
        }
    }
}

// Turns samples into spline coefficients along `length` runs, each of `count` values `gap` apart.
// The ends are in a constant margin, where both recursions start at rest.
void filter_runs(float* first, int length, Index step, Index count, Index gap) {
    auto recur = [&](float* run, Index onward) {
        for (int n = 1; n < length; ++n, run += onward) {
#pragma omp simd
            for (Index i = 0; i < count; ++i)
                run[onward + i * gap] = (1 - POLE) * run[onward + i * gap] + POLE * run[i * gap];
        }
    };
    recur(first, step);
    recur(first + (length - 1) * step, -step);
}

Four spline_weights(float t) {
    constexpr Four CONSTANT{1, 4, 1, 0}, LINEAR{-3, 0, 3, 0}, SQUARE{3, -6, 3, 0},
        CUBE{-1, 3, -3, 1};
    return (CONSTANT + t * (LINEAR + t * (SQUARE + t * CUBE))) * (1.f / 6);
}

}  // namespace

void resample_linear(const Resampling& job, float* out) {
    const Padded source(job, 2, false);
    vectorised([&] {
        for_points(job, source, 0, out, [&](const float* v, float up, float down, float along) {
            auto between = [](float a, float b, float share) { return a + share * (b - a); };
            auto in_plane = [&](const float* p) {
                const float* q = p + source.row;
                return between(between(p[0], p[1], along), between(q[0], q[1], along), down);
            };
            return between(in_plane(v), in_plane(v + source.plane), up);
        });
    });
}

void resample_cubic(const Resampling& job, float* out) {
    Padded source(job, SPLINE_MARGIN, true);
    const Index row = source.row, plane = source.plane;
    const Shape shape = source.shape;
    vectorised([&] {
        filter_runs(source.values.data(), shape[0], plane, plane, 1);
        for (int k = 0; k < shape[0]; ++k) {
            filter_runs(&source.values[k * plane], shape[1], row, row, 1);
            filter_runs(&source.values[k * plane], shape[2], 1, shape[1], row);
        }
        for_points(job, source, 1, out, [&](const float* v, float up, float down, float along) {
            const Four of_planes = spline_weights(up), of_rows = spline_weights(down);
            Four total = {}, run;
            for (int k = 0; k < 4; ++k) {
                Four in_plane = {};
                for (int j = 0; j < 4; ++j) {
                    std::memcpy(&run, v + (k - 1) * plane + (j - 1) * row - 1, sizeof run);
                    in_plane += of_rows[j] * run;
                }
                total += of_planes[k] * in_plane;
            }
            total *= spline_weights(along);
            return (total[0] + total[1]) + (total[2] + total[3]);
        });
    });
}

}  // namespace tcd
