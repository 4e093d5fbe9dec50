// Matrix products in 16-bit integers, which a core multiplies twice as fast as float32.
//
// Each row of the left matrix and each column of the right is scaled to a Euclidean length of at
// most 46,000, with no entry past 32,767, and rounded. Rounding 65,536 entries adds at most 128 to
// that length. By Cauchy and Schwarz no partial sum then passes 46,128^2, which is under 2^31.
#pragma once

#include "features.h"

namespace tcd {

constexpr int PANEL = 16;  // The depth and the columns must be multiples of this.

// The right matrix is stored as panels of 16 columns. A panel holds each pair of rows interleaved,
// and after them the float32 unit of each column.
constexpr Index panel_size(Index depth) { return (depth + 2) * PANEL; }

// c = cat(a, more) b, with row-major a (rows, depth), more (rows, more_depth) and c (rows,
// columns).
struct IntegerProduct {
    const float* a;
    const std::int16_t* b;
    float* c;
    int rows, depth, columns;
    const float* more = nullptr;
    int more_depth = 0;
};

// The instructions that the products use, or null where they would be no faster than float32's.
const char* integer_instructions();

// `transposed` is the right matrix as (columns, depth).
void pack_integers(const float* transposed, int depth, int columns, std::int16_t* panels);

// A row that is not finite, or whose squares overflow float32, gives NaN. One whose squares
// underflow, with values below 1e-19, is rounded more coarsely.
void multiply(const IntegerProduct& product);

}  // namespace tcd
