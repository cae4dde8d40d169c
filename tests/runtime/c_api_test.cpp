// The C API turns every failure into a status and a message.
#include "planish/runtime.h"
#include "sample.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct CApiTest : SampleTest {
  CApiTest() {
    EXPECT_EQ(planish_program_load(path.c_str(), nullptr, &program), PLANISH_OK);
    EXPECT_EQ(planish_context_create(program, &context), PLANISH_OK);
  }
  ~CApiTest() override {
    planish_program_free(program);
    planish_context_free(context);
  }

  static std::string messageOf(planish_status status) {
    return status == PLANISH_ERROR ? planish_last_error() : "";
  }

  planish_program* program = nullptr;
  planish_context* context = nullptr;
  const Feeds feeds = sampleFeeds(2);
  const Shape shape{2, 4};
  std::array<planish_tensor, 2> inputs{{{PLANISH_FLOAT32, 2, shape.data(), feeds.at("x").data()},
                                        {PLANISH_INT64, 1, shape.data(), feeds.at("rows").data()}}};
  planish_tensor output{};
};

TEST_F(CApiTest, TheRuntimeAloneReportsDevicesButNoCompiler) {
  const planish_capabilities* found = nullptr;
  ASSERT_EQ(planish_capabilities_at(0, &found), PLANISH_OK);
  EXPECT_STREQ(found->name, "cpu");
  EXPECT_EQ(found->why_absent, nullptr);
  EXPECT_THAT(found->summary, HasSubstr(found->info.model));
  EXPECT_THAT(std::span(found->info.dtypes, found->info.dtype_count), testing::Contains(PLANISH_FLOAT64));
  bool answer = true;
  EXPECT_EQ(planish_supports(found, "Add", PLANISH_FLOAT32, &answer), PLANISH_OK);
  EXPECT_FALSE(answer || found->jit || found->autodiff);
  planish_capabilities_free(found);

  EXPECT_THAT(messageOf(planish_capabilities_at(planish_device_count(), &found)), HasSubstr("no device"));
  ASSERT_EQ(planish_capabilities_of("tpu", &found), PLANISH_OK);
  EXPECT_THAT(found->why_absent, HasSubstr("no TPU driver"));
  planish_capabilities_free(found);
  EXPECT_EQ(planish_can_execute_on(path.c_str(), "cpu"), PLANISH_OK);
  EXPECT_THAT(messageOf(planish_can_execute_on(path.c_str(), "tpu")), HasSubstr("no TPU driver"));
}

TEST_F(CApiTest, FallsBackOnlyIfAllowed) {
  planish_load_options options{.device = "tpu"};
  planish_program* other = nullptr;
  EXPECT_THAT(messageOf(planish_program_load(path.c_str(), &options, &other)), HasSubstr("not available"));
  options.allow_fallback = true;
  EXPECT_EQ(planish_program_load(path.c_str(), &options, &other), PLANISH_OK);
  planish_program_free(other);
}

TEST_F(CApiTest, LimitsMemoryAndStartsRuns) {
  std::vector<float> y(8);
  output = {PLANISH_FLOAT32, 2, shape.data(), y.data()};
  int64_t needed = 0;
  planish_memory_use use{};
  ASSERT_EQ(planish_program_estimate_memory(program, inputs.data(), 2, &needed), PLANISH_OK);
  ASSERT_EQ(planish_memory_get("cpu", &use), PLANISH_OK);
  EXPECT_EQ(use.limit_bytes, -1);

  ASSERT_EQ(planish_memory_set_limit("cpu", use.used_bytes), PLANISH_OK);
  EXPECT_THAT(messageOf(planish_context_run(context, inputs.data(), 2, &output, 1)),
              HasSubstr("out of memory"));
  ASSERT_EQ(planish_memory_set_limit("cpu", use.used_bytes + needed), PLANISH_OK);
  EXPECT_EQ(planish_context_start(context, inputs.data(), 2, &output, 1, nullptr), PLANISH_OK);
  EXPECT_EQ(planish_context_synchronize(context), PLANISH_OK);
  EXPECT_EQ(y, sampleResult(2));
  planish_memory_set_limit("cpu", -1);
}

TEST_F(CApiTest, DescribesAndRuns) {
  ASSERT_EQ(planish_context_set_threads(context, 3), PLANISH_OK);
  EXPECT_THAT(messageOf(planish_context_set_threads(context, -1)), HasSubstr("number of threads"));
  planish_tensor_spec spec{};
  ASSERT_EQ(planish_program_input_count(program), 2U);
  ASSERT_EQ(planish_program_output(program, 0, &spec), PLANISH_OK);
  EXPECT_STREQ(spec.name, "y");
  EXPECT_THAT(Shape(spec.shape, spec.shape + spec.rank), ElementsAre(-1, 4));

  size_t bytes = 0;
  ASSERT_EQ(planish_context_describe_outputs(context, inputs.data(), 2, &output, 1), PLANISH_OK);
  ASSERT_EQ(planish_tensor_bytes(&output, &bytes), PLANISH_OK);
  std::vector<float> y(bytes / sizeof(float));
  output.data = y.data();
  ASSERT_EQ(planish_context_run(context, inputs.data(), 2, &output, 1), PLANISH_OK);
  EXPECT_EQ(y, sampleResult(2));
}

TEST_F(CApiTest, ReportsMisuse) {
  planish_program* other = program;
  const planish_load_options options{.device = "abacus"};
  EXPECT_THAT(messageOf(planish_program_load(path.c_str(), &options, &other)),
              HasSubstr("unknown device 'abacus'"));
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(messageOf(planish_program_load(nullptr, nullptr, &other)), "the argument 'path' is null");

  planish_tensor_spec spec{};
  EXPECT_EQ(messageOf(planish_program_input(program, 2, &spec)), "there is no input 2: the model has 2");
  EXPECT_THAT(messageOf(planish_context_describe_outputs(context, inputs.data(), 1, &output, 1)),
              HasSubstr("got 1 inputs"));
  ASSERT_EQ(planish_context_describe_outputs(context, inputs.data(), 2, &output, 1), PLANISH_OK);
  EXPECT_EQ(messageOf(planish_context_run(context, inputs.data(), 2, &output, 1)),
            "output 'y' has a null data pointer");
  inputs[0].dtype = 99;
  EXPECT_THAT(messageOf(planish_context_run(context, inputs.data(), 2, &output, 1)),
              HasSubstr("unknown dtype 99"));
}

}  // namespace
}  // namespace planish
