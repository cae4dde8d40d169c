/* Runs an artifact once through the C API, so that tests can run it under an emulator.
 *
 * It reads each input as int64 sizes and then its elements, and writes each output in the same way. */
#include <planish/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(planish_status status) {
  if (status == PLANISH_OK) return;
  fputs(planish_last_error(), stderr);
  exit(1);
}

static void* read_bytes(size_t count) {
  void* bytes = malloc(count + 1);
  if (fread(bytes, 1, count, stdin) != count) exit(2);
  return bytes;
}

static size_t bytes_of(const planish_tensor* tensor) {
  size_t bytes = 0;
  check(planish_tensor_bytes(tensor, &bytes));
  return bytes;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  planish_program* program = NULL;
  planish_context* context = NULL;
  check(planish_program_load(argv[1], NULL, &program));
  check(planish_context_create(program, &context));
  const size_t input_count = planish_program_input_count(program);
  const size_t output_count = planish_program_output_count(program);
  planish_tensor* inputs = calloc(input_count + output_count, sizeof *inputs);
  planish_tensor* outputs = inputs + input_count;

  for (size_t i = 0; i < input_count; ++i) {
    planish_tensor_spec spec;
    check(planish_program_input(program, i, &spec));
    inputs[i] = (planish_tensor){spec.dtype, spec.rank, read_bytes(spec.rank * sizeof(int64_t))};
    inputs[i].data = read_bytes(bytes_of(&inputs[i]));
  }
  check(planish_context_describe_outputs(context, inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; ++i) outputs[i].data = malloc(bytes_of(&outputs[i]) + 1);
  check(planish_context_run(context, inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; ++i) {
    fwrite(outputs[i].shape, sizeof(int64_t), outputs[i].rank, stdout);
    fwrite(outputs[i].data, 1, bytes_of(&outputs[i]), stdout);
  }
  exit(0);
}
