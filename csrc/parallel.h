#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <future>
#include <mutex>
#include <vector>

namespace tcd {

// The signature of OpenMP's GOMP_parallel: run a function on each thread of the pool.
using Launcher = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);

// With a launcher, work runs on a pool that already exists, so no core gets a second thread.
struct Team {
    int threads;
    Launcher launcher = nullptr;
};

inline unsigned thread_number() {
    static std::atomic<unsigned> seen{0};
    thread_local const unsigned number = seen++;
    return number;
}

// Calls work(0) ... work(count - 1) on up to `team.threads` threads, the caller's among them.
// A thread starts on the same share in every call, whose data its cache may still hold, and then
// helps with the others. An exception in any of them reaches the caller.
template <typename Work>
void parallel_for(int count, Team team, Work work) {
    const int shares = std::min(team.threads, count);
    if (shares <= 1) {
        for (int index = 0; index < count; ++index) work(index);
        return;
    }
    struct alignas(64) Cursor {
        std::atomic<int> done{0};
    };
    std::vector<Cursor> cursors(shares);
    std::exception_ptr failure;
    std::once_flag failed;
    auto drain = [&] {
        try {
            for (int turn = 0; turn < shares; ++turn) {
                const std::int64_t share = (thread_number() + turn) % shares;
                const int first = share * count / shares, last = (share + 1) * count / shares;
                for (int index; (index = first + cursors[share].done++) < last;) work(index);
            }
        } catch (...) {
            std::call_once(failed, [&] { failure = std::current_exception(); });
        }
    };
    if (team.launcher) {
        auto call = [](void* job) { (*static_cast<decltype(drain)*>(job))(); };
        team.launcher(call, &drain, team.threads, 0);
    } else {
        std::vector<std::future<void>> workers;
        for (int i = 1; i < shares; ++i) workers.push_back(std::async(std::launch::async, drain));
        drain();
    }
    if (failure) std::rethrow_exception(failure);
}

}  // namespace tcd
