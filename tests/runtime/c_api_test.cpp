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

TEST_F(CApiTest, DescribesAndRuns) {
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
