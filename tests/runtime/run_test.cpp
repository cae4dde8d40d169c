// Running programs: results, the checks on inputs, threads and memory.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "sample.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace planish {
namespace {

using testing::HasSubstr;

struct RunTest : SampleTest {
  std::string errorWith(const std::string& name, const Tensor& tensor) const {
    Feeds feeds = sampleFeeds(3);
    feeds[name] = tensor;
    return errorOf([&] { program.run(feeds); });
  }

  const Program program = load(path, {.threads = 3});
};

TEST_F(RunTest, OneProgramServesEverySizeOnAnyNumberOfThreads) {
  for (const int threads : {0, 1, 2, 7}) {
    const Program threaded = load(path, {.threads = threads});
    for (const int64_t n : {3, 0, 1, 5000, 2, 5000}) {
      const Tensor y = threaded.run(sampleFeeds(n)).at(0);
      EXPECT_EQ(y.shape(), (Shape{n, 4}));
      EXPECT_EQ(floatsOf(y), sampleResult(n)) << n << " rows on " << threads << " threads";
    }
  }
}

TEST_F(RunTest, EachContextHasItsOwnNumberOfThreads) {
  const auto running = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const Feeds feeds = sampleFeeds(5000);
  std::vector<Context> contexts;
  for (const auto& [asked, started] : {std::pair{1, 0}, {5, 4}, {0, 2}}) {
    const auto before = running();
    EXPECT_EQ(floatsOf(contexts.emplace_back(program, asked).run(program.order(feeds)).at(0)),
              sampleResult(5000));
    EXPECT_EQ(running() - before, started);
  }
  EXPECT_THAT(errorOf([&] { Context(program, -1); }), HasSubstr("number of threads"));
}

TEST_F(RunTest, NamesTheInputThatIsWrong) {
  EXPECT_EQ(errorOf([&] { program.run(Feeds{}); }), "input 'x' is missing: expected float32 [n, 4]");
  EXPECT_EQ(errorWith("z", {}), "the model has no input 'z'. It takes 'x', 'rows'");
  EXPECT_EQ(errorWith("rows", {DType::i32, {3}}), "input 'rows': expected int64 [n], got int32 [3]");
  EXPECT_EQ(errorWith("x", {DType::f32, {3, 5}}), "input 'x': expected float32 [n, 4], got float32 [3, 5]");
  EXPECT_EQ(errorWith("x", {DType::f32, {12}}), "input 'x': expected float32 [n, 4], got float32 [12]");
  EXPECT_EQ(
      errorWith("rows", {DType::i64, {2}}),
      "input 'rows' has shape [2], but its axis 0 must have size 3, because input 'x' has shape [3, 4]");
  EXPECT_EQ(errorWith("x", Tensor::wrap(DType::f32, {3, 4}, nullptr)), "input 'x' has a null data pointer");
  EXPECT_THAT(errorWith("x", Tensor::wrap(DType::f32, {INT64_MAX / 4, 4}, nullptr)), HasSubstr("too large"));
  EXPECT_EQ(floatsOf(program.run(sampleFeeds(3))[0]), sampleResult(3));
}

TEST_F(RunTest, ReportsABrokenConditionWithItsSizes) {
  EXPECT_EQ(errorOf([&] { program.run(sampleFeeds(5002)); }),
            "5002 rows are 2 too many (input 'x' has shape [5002, 4])");
}

TEST_F(RunTest, AKernelsFaultSpoilsOnlyItsOwnRun) {
  const Feeds feeds = sampleFeeds(3);
  feeds.at("rows").elements<int64_t>()[1] = 3;
  EXPECT_EQ(errorOf([&] { program.run(feeds); }), "node '/gatherRows': an index is out of range");
  EXPECT_EQ(floatsOf(program.run(sampleFeeds(3))[0]), sampleResult(3));
}

TEST_F(RunTest, ChecksTheCallersOutputs) {
  const Feeds feeds = sampleFeeds(3);
  const Tensor small(DType::f32, {2, 4});
  EXPECT_EQ(errorOf([&] { Context(program).run(program.order(feeds), std::array{small.view()}); }),
            "output 'y': expected float32 [3, 4], got float32 [2, 4]");
}

TEST_F(RunTest, RefusesAnOutputOnTopOfAnInput) {
  const Feeds feeds = sampleFeeds(3);
  EXPECT_EQ(errorOf([&] { Context(program).run(program.order(feeds), std::array{feeds.at("x").view()}); }),
            "output 'y' overlaps input 'x'");
}

TEST_F(RunTest, AWarmContextAllocatesNothingEvenWhenShapesChange) {
  const std::array feeds{sampleFeeds(900), sampleFeeds(20)};
  const std::array inputs{program.order(feeds[0]), program.order(feeds[1])};
  const std::array outputs{Tensor(DType::f32, {900, 4}), Tensor(DType::f32, {20, 4})};
  Context context(program);
  context.run(inputs[0]);

  const int64_t before = allocations;
  for (const int which : {0, 1, 1, 0}) context.run(inputs[which], std::array{outputs[which].view()});
  EXPECT_EQ(allocations - before, 0);
  EXPECT_GT(before, 0);
  EXPECT_EQ(floatsOf(outputs[0]), sampleResult(900));
  EXPECT_EQ(floatsOf(outputs[1]), sampleResult(20));
}

TEST_F(RunTest, ManyThreadsShareOneProgram) {
  std::vector<std::jthread> callers;
  for (int64_t caller = 1; caller <= 4; ++caller)
    callers.emplace_back([&, caller] {
      for (int64_t n = caller; n < 200; n += caller)
        EXPECT_EQ(floatsOf(program.run(sampleFeeds(n))[0]), sampleResult(n));
    });
}

TEST_F(RunTest, AContextAndOutputsOutliveTheirProgram) {
  const Feeds feeds = sampleFeeds(5);
  const Tensor y = Context(load(path)).run(program.order(feeds))[0];
  EXPECT_EQ(floatsOf(y), sampleResult(5));
}

TEST_F(RunTest, RunsInTheChildOfAFork) {
  program.run(sampleFeeds(500));
  const pid_t child = fork();
  if (child == 0) _exit(floatsOf(program.run(sampleFeeds(500))[0]) == sampleResult(500) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(RunTest, ProfilesTheStepsThatRun) {
  const std::vector<StepProfile> steps = program.profile(sampleFeeds(10), 3);
  ASSERT_EQ(steps.size(), 2U);
  EXPECT_EQ(steps[1].label, "/gatherRows");
  EXPECT_EQ(steps[1].bytes, 160);
  EXPECT_GT(steps[1].seconds, 0);
  EXPECT_THAT(program.profile(sampleFeeds(0), 3), testing::IsEmpty());
  EXPECT_THAT(errorOf([&] { program.time(sampleFeeds(1), 0); }), HasSubstr("at least 1"));
}

TEST(TensorTest, GathersStridedElementsAndWrapsDenseOnes) {
  std::array<float, 6> values{0, 1, 2, 3, 4, 5};
  const auto strided = [&](int start, const Shape& shape, const Shape& strides) {
    return Tensor::fromStrided({DType::f32, shape, &values[start]}, strides);
  };
  EXPECT_EQ(strided(0, {2, 1, 3}, {3, 77, 1}).data(), values.data());
  EXPECT_THAT(floatsOf(strided(0, {3, 2}, {1, 3})), testing::ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(floatsOf(strided(3, {2, 2}, {-3, 1})), testing::ElementsAre(3, 4, 0, 1));
  EXPECT_THAT(floatsOf(strided(2, {3}, {0})), testing::ElementsAre(2, 2, 2));
}

}  // namespace
}  // namespace planish
