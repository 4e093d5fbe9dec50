#include "transforms.h"

#include <type_traits>

#include "../vectorised.h"
#include "adagn.h"

namespace tcd {
namespace {

constexpr int TILE = STRIP, WINDOW = TILE + 2;
constexpr int RING = 8;  // Columns of a strip that are kept: neighbouring windows share two.
const float ZEROS[CHUNK] = {};

// A window's or a tile's values along one axis. Named members stay in vector registers.
struct Six {
    float a, b, c, d, e, f;
};
struct Four {
    float a, b, c, d;
};

Six to_points(Six x) {
    const float p = x.e - 4 * x.c, q = x.d - 4 * x.b, r = x.e - x.c, s = 2 * (x.d - x.b);
    return {4 * x.a - 5 * x.c + x.e, p + q, p - q, r + s, r - s, 4 * x.b - 5 * x.d + x.f};
}

Four from_points(Six m) {
    const float p = m.b + m.c, q = m.b - m.c, r = m.d + m.e, s = m.d - m.e;
    return {m.a + p + r, q + 2 * s, p + 4 * r, q + 8 * s + m.f};
}

Six from_points_transposed(Four y) {
    const float p = y.a + y.c, q = y.b + y.d, r = y.a + 4 * y.c, s = 2 * y.b + 8 * y.d;
    return {y.a, p + q, p - q, r + s, r - s, y.d};
}

// Six runs of channels. When UP, the one at -1 does not exist.
template <bool UP, typename Value>
struct Runs {
    Value *a, *b, *c, *d, *e, *f;

    Runs(Value* first, Index step)
        : a(first), b(a + step), c(UP ? b : b + step), d(c + step), e(d + step), f(e + step) {}
    Six load(int i) const { return {a[i], b[i], UP ? 0.f : c[i], d[i], e[i], f[i]}; }
    void store(int i, const Six& x) const {
        a[i] = x.a, b[i] = x.b, d[i] = x.d, e[i] = x.e, f[i] = x.f;
        if (!UP) c[i] = x.c;
    }
};

// One strip's chunk of channels, and its place in the planes.
template <typename Value, typename Count = int>
struct Job {
    int sample, strip, channel;
    Count count;
    Value* planes;  // At the strip's first tile and the chunk's first channel.
    Index plane_step, tile_step;
};

// The rows of pixels under a strip's windows. One outside the image has no first pixel.
struct Rows {
    const float* first[WINDOW];
    Index pixel_step;
    int width;
};

// Transforms down one column of the strip's windows, into points[side][CHUNK].
template <bool UP, typename Count>
void input_column(const Rows& rows, int column, Count channels, float* points) {
    const float* at[WINDOW];
    for (int i = 0; i < (UP ? 4 : WINDOW); ++i)
        at[i] = rows.first[i] ? rows.first[i] + column * rows.pixel_step : ZEROS;
    const Runs<UP, float> out(points, CHUNK);
#pragma GCC ivdep
    for (int c = 0, count = channels; c < count; ++c) {
        if constexpr (UP) {
            out.store(c, to_points({at[0][c], at[1][c], at[1][c], at[2][c], at[2][c], at[3][c]}));
        } else {
            out.store(c, to_points({at[0][c], at[1][c], at[2][c], at[3][c], at[4][c], at[5][c]}));
        }
    }
}

// The norm and SiLU of one row of a chunk's channels, written densely.
template <typename Count>
void activate_row(const float* from, Input x, Count channels, const float* scale,
                  const float* shift, float* to) {
    const int count = channels;
    for (Index pixel = 0; pixel < x.width; ++pixel) {
#pragma GCC ivdep
        for (int c = 0; c < count; ++c)
            to[pixel * count + c] = scale[c] * from[pixel * x.channels + c] + shift[c];
    }
    silu_all(to, Index{x.width} * count);
}

template <bool UP, typename Count>
void input_strip(const Rows& rows, const Job<float, Count>& job) {
    constexpr int SIDE = WINDOW - UP, STEP = UP ? TILE / 2 : TILE;
    alignas(64) float ring[RING][SIDE * CHUNK];  // Column k is at (k + 1) % RING.
    for (int tile = 0, column = -1; STEP * tile < rows.width; ++tile) {
        for (; column <= STEP * (tile + 1); ++column) {
            float* points = ring[(column + 1) % RING];
            if (column >= 0 && column < rows.width) {
                input_column<UP>(rows, column, job.count, points);
            } else {
                for (int i = 0; i < SIDE; ++i) std::fill_n(points + i * CHUNK, job.count, 0.f);
            }
        }
        for (int i = 0; i < SIDE; ++i) {
            auto run = [&](int j) {
                return ring[(STEP * tile + (UP ? (j + 1) / 2 : j)) % RING] + i * CHUNK;
            };
            const float *a = run(0), *b = run(1), *c = run(2), *d = run(3), *e = run(4),
                        *f = run(5);
            float* first = job.planes + i * SIDE * job.plane_step + tile * job.tile_step;
            const Runs<UP, float> out(first, job.plane_step);
#pragma GCC ivdep
            for (int k = 0, count = job.count; k < count; ++k) {
                out.store(k, to_points({a[k], b[k], c[k], d[k], e[k], f[k]}));
            }
        }
    }
}

// A chunk of channels over consecutive strips, which share the rows that they have activated.
// `job` is the first strip's, and `terms` is the chunk's part of the norm's table, or null.
template <bool UP, typename Count>
void input_strips(Input x, Job<float, Count> job, int strips, const float* terms,
                  float* activated) {
    constexpr int STEP = UP ? TILE / 2 : TILE;
    const Index channels = job.tile_step, row_size = Index{x.width} * job.count;
    for (int ready = 0; strips--; job.planes += (x.width + STEP - 1) / STEP * channels) {
        Rows rows{{}, terms ? job.count : x.channels, x.width};
        for (int i = 0, row = STEP * job.strip - 1; i < STEP + 2 && row < x.height; ++i, ++row) {
            if (row < 0) continue;
            rows.first[i] = x.pixel(job.sample, row, 0) + job.channel;
            if (!terms) continue;
            float* to = activated + row % WINDOW * row_size;
            if (row >= ready) {
                const float* own = terms + Index{TERMS} * job.sample * channels;
                activate_row(rows.first[i], x, job.count, own + SCALE * channels,
                             own + SHIFT * channels, to);
                ready = row + 1;
            }
            rows.first[i] = to;
        }
        input_strip<UP>(rows, job);
        if (STEP * ++job.strip >= x.height) job.strip = ready = 0, ++job.sample;
    }
}

template <bool UP, typename Count>
void output_tile(Output out, const Job<const float, Count>& job, int tile, const float* bias,
                 const float* residual) {
    constexpr int SIDE = WINDOW - UP;
    alignas(64) float half[TILE][SIDE][CHUNK], overhang[TILE][CHUNK];
    for (int j = 0; j < SIDE; ++j) {
        const float* first = job.planes + j * job.plane_step + tile * job.tile_step;
        const Runs<UP, const float> in(first, SIDE * job.plane_step);
#pragma GCC ivdep
        for (int c = 0, count = job.count; c < count; ++c) {
            const Four y = from_points(in.load(c));
            half[0][j][c] = y.a, half[1][j][c] = y.b, half[2][j][c] = y.c, half[3][j][c] = y.d;
        }
    }
    for (int i = 0; i < out.strip_rows(job.strip); ++i) {
        float* to[TILE];
        const float* plus[TILE];
        for (int j = 0; j < TILE; ++j) {
            const bool inside = TILE * tile + j < out.width;
            to[j] = inside
                        ? out.pixel(job.sample, TILE * job.strip + i, TILE * tile + j) + job.channel
                        : overhang[j];
            plus[j] = inside && residual ? residual + (to[j] - out.data) : ZEROS;
        }
        const Runs<UP, const float> in(half[i][0], CHUNK);
#pragma GCC ivdep
        for (int c = 0, count = job.count; c < count; ++c) {
            const Four y = from_points(in.load(c));
            to[0][c] = y.a + bias[c] + plus[0][c];
            to[1][c] = y.b + bias[c] + plus[1][c];
            to[2][c] = y.c + bias[c] + plus[2][c];
            to[3][c] = y.d + bias[c] + plus[3][c];
        }
    }
}

template <bool UP, typename Count>
void upstream_tile(Input upstream, const Job<float, Count>& job, int tile) {
    constexpr int SIDE = WINDOW - UP;
    alignas(64) float half[TILE][SIDE][CHUNK];
    for (int i = 0; i < TILE; ++i) {
        auto run = [&](int j) {
            const int row = TILE * job.strip + i, column = TILE * tile + j;
            const bool inside = row < upstream.height && column < upstream.width;
            return inside ? upstream.pixel(job.sample, row, column) + job.channel : ZEROS;
        };
        const float *a = run(0), *b = run(1), *c = run(2), *d = run(3);
        const Runs<UP, float> out(half[i][0], CHUNK);
#pragma GCC ivdep
        for (int k = 0, count = job.count; k < count; ++k)
            out.store(k, from_points_transposed({a[k], b[k], c[k], d[k]}));
    }
    for (int j = 0; j < SIDE; ++j) {
        const Runs<UP, float> out(job.planes + j * job.plane_step + tile * job.tile_step,
                                  SIDE * job.plane_step);
#pragma GCC ivdep
        for (int c = 0, count = job.count; c < count; ++c) {
            out.store(c, from_points_transposed(
                             {half[0][j][c], half[1][j][c], half[2][j][c], half[3][j][c]}));
        }
    }
}

int tiles_across(int width) { return (width + TILE - 1) / TILE; }

// Cuts a block of a `height` x `width` result into `pieces`, and calls work(the job of a piece's
// first strip, its number of strips, upsampled as a type) for each.
template <typename Value, typename Work>
void for_pieces(Block block, int pieces, int height, int width, int channels, Value* planes,
                Team team, Work work) {
    const int strips = tiles_across(height);
    parallel_for(pieces, team, [&](Index piece) {
        const int item = piece * block.strips / pieces, strip = block.first_strip + item;
        const int count = (piece + 1) * block.strips / pieces - item;
        Value* first = planes + Index{item} * tiles_across(width) * channels;
        const Job<Value> job{strip / strips, strip % strips, 0,
                             channels,       first,          plane_step(block, channels),
                             channels};
        if (block.upsampled) return vectorised([&] { work(job, count, std::true_type{}); });
        vectorised([&] { work(job, count, std::false_type{}); });
    });
}

// Calls work(job, upsampled as a type) for each strip.
template <typename Value, typename Work>
void for_jobs(Block block, int height, int width, int channels, Value* planes, Team team,
              Work work) {
    for_pieces(block, block.strips, height, width, channels, planes, team,
               [&](Job<Value> job, int, auto up) { work(job, up); });
}

// Calls work(the job for some of its channels). Loops over a narrow layer's are unrolled whole.
template <typename Value, typename Work>
void on_chunk(Job<Value> job, int channel, int in_planes, int count, Work work) {
    auto run = [&](auto known) {
        work(Job<Value, decltype(known)>{job.sample, job.strip, channel, known,
                                         job.planes + in_planes, job.plane_step, job.tile_step});
    };
    count == LINE ? run(std::integral_constant<int, LINE>{}) : run(count);
}

}  // namespace

void winograd_input(Pair<const float> x, const float* terms, Block block, float* planes,
                    Team team) {
    const int zoom = 1 + block.upsampled, channels = x.channels();
    const int height = zoom * x.first.height, width = zoom * x.first.width;
    const int pieces = std::min(block.strips, team.threads);
    for_pieces(block, pieces, height, width, channels, planes, team,
               [&](Job<float> job, int strips, auto up) {
                   float* activated = thread_scratch<Rows>(Index{WINDOW} * x.first.width * CHUNK);
                   x.for_chunks([&](Input source, int own, int at, int count) {
                       on_chunk(job, own, at, count, [&](auto chunk) {
                           input_strips<up()>(source, chunk, strips, terms ? terms + at : nullptr,
                                              activated);
                       });
                   });
               });
}

void winograd_output(const float* planes, Block block, const float* bias, const float* residual,
                     Output out, float* moments, Team team) {
    const int channels = out.channels;
    for_jobs(
        block, out.height, out.width, channels, planes, team, [&](Job<const float> job, auto up) {
            for (int tile = 0; tile < tiles_across(out.width); ++tile) {
                for (int at = 0; at < channels; at += CHUNK) {
                    on_chunk(job, at, at, std::min(CHUNK, channels - at), [&](auto chunk) {
                        output_tile<up()>(out, chunk, tile, bias ? bias + at : ZEROS, residual);
                    });
                }
            }
            const Index pixels = static_cast<Index>(out.strip_rows(job.strip)) * out.width;
            float* own = moments + 2 * (Index{job.sample} * out.strips() + job.strip) * channels;
            measure(out.pixel(job.sample, TILE * job.strip, 0), pixels, channels, own);
        });
}

void winograd_upstream(Input upstream, Block block, float* planes, Team team) {
    const int channels = upstream.channels;
    for_jobs(block, upstream.height, upstream.width, channels, planes, team,
             [&](Job<float> job, auto up) {
                 for (int tile = 0; tile < tiles_across(upstream.width); ++tile) {
                     for (int at = 0; at < channels; at += CHUNK) {
                         on_chunk(job, at, at, std::min(CHUNK, channels - at),
                                  [&](auto chunk) { upstream_tile<up()>(upstream, chunk, tile); });
                     }
                 }
             });
}

}  // namespace tcd
