#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace tcd {

// Calls work(0) ... work(count - 1) on up to `threads` threads, the caller's among them.
// An exception in any of them reaches the caller.
template <typename Work>
void parallel_for(int count, int threads, Work work) {
    std::atomic<int> next{0};
    auto drain = [&] {
        for (int index = next++; index < count; index = next++) work(index);
    };
    std::vector<std::future<void>> workers;
    for (int i = 1; i < std::min(threads, count); ++i) {
        workers.push_back(std::async(std::launch::async, drain));
    }
    drain();
    for (auto& worker : workers) worker.get();
}

}  // namespace tcd
