// What every image routine shares: the size of a row-major slice.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../vectorised.h"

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
