#include "runtime/cpu/crew.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <map>

namespace planish {
namespace {

// The first in line then starts anyway, so that very long runs cannot hold up all others.
constexpr std::chrono::milliseconds kLongestWait{100};

// The child of a `fork` has none of its parent's threads, and its locks may be held. It starts afresh, and
// leaves what it inherited untouched.
struct Registry {
  uint32_t forks = forkCount();
  std::mutex mutex;
  std::map<Crew::Size, std::weak_ptr<Crew>> crews;

  static Registry& ofThisProcess() {
    static std::atomic<Registry*> latest = new Registry;
    Registry* known = latest.load();
    if (known->forks == forkCount()) return *known;
    auto fresh = std::make_unique<Registry>();
    return latest.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }
};

}  // namespace

void Crew::find(Size size, std::shared_ptr<Crew>& crew) {
  if (crew && crew->forks_ == forkCount()) return;
  Registry& registry = Registry::ofThisProcess();
  const std::lock_guard lock(registry.mutex);
  crew = registry.crews[size].lock();
  if (crew) return;
  const auto dismiss = [](const Crew* old) {
    if (old->forks_ == forkCount()) delete old;
  };
  registry.crews[size] = crew = {new Crew(size), dismiss};
}

void Crew::takeSeat() {
  std::unique_lock lock(mutex_);
  // With one to spare, no core is idle while the next in line wakes.
  const auto hasRoom = [&] { return seated_ <= size_.threads; };
  if (!waiting_.empty() || !hasRoom()) {
    std::condition_variable& turn = waiting_.emplace_back();
    turn.wait(lock, [&] { return &waiting_.front() == &turn; });
    turn.wait_for(lock, kLongestWait, hasRoom);
    waiting_.pop_front();
    if (!waiting_.empty()) waiting_.front().notify_one();
  }
  ++seated_;
}

void Crew::leaveSeat() {
  const std::lock_guard lock(mutex_);
  --seated_;
  if (!waiting_.empty()) waiting_.front().notify_one();
}

size_t Crew::threadsForEachRun() const {
  const size_t runs = runs_.load(std::memory_order_relaxed);
  // Powers of two keep the pools few.
  return !size_.isShared || runs == 1 ? size_.threads
                                      : std::bit_floor(std::max<size_t>(size_.threads / runs, 1));
}

Crew::Shift::Shift(Crew& crew, bool isLong) : crew_(crew), hasSeat_(isLong && crew.size_.isShared) {
  ++crew_.runs_;
  if (hasSeat_) crew_.takeSeat();
}

Crew::Shift::~Shift() {
  returnPool();
  --crew_.runs_;
  if (hasSeat_) crew_.leaveSeat();
}

void Crew::Shift::returnPool() {
  if (!pool_) return;
  const std::lock_guard lock(crew_.mutex_);
  crew_.idle_.push_back(std::move(pool_));
}

void Crew::Shift::run(const Job& job, uint32_t tasks) {
  const size_t threads = crew_.threadsForEachRun();
  if (pool_ && pool_->threads() != threads) returnPool();
  if (tasks == 1 || threads == 1) return job.run(0, tasks, 0);
  if (!pool_) pool_ = crew_.borrowPool(threads);
  pool_->run(job, tasks);
}

std::unique_ptr<ThreadPool> Crew::borrowPool(size_t threads) {
  const std::lock_guard lock(mutex_);
  // The latest may still be awake.
  const auto idle = std::ranges::find(idle_.rbegin(), idle_.rend(), threads, &ThreadPool::threads);
  if (idle == idle_.rend()) return std::make_unique<ThreadPool>(threads);
  std::unique_ptr<ThreadPool> pool = std::move(*idle);
  idle_.erase(idle.base() - 1);
  return pool;
}

}  // namespace planish
