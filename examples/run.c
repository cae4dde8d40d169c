/* Runs a compiled model that takes one float32 matrix and gives another, with libplanish_runtime alone.
 *
 * Usage: planish-example-c MODEL.pln, for the model that examples/quickstart.py saves. */
#include <planish/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(planish_status status) {
  if (status == PLANISH_OK) return;
  fprintf(stderr, "error: %s\n", planish_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL.pln\n", argv[0]);
    return 2;
  }
  planish_program* program = NULL;
  planish_context* context = NULL;
  check(planish_program_load(argv[1], NULL, &program));
  check(planish_context_create(program, &context));

  float values[] = {1, 2, 3, 4, 5, 6};
  const int64_t shape[] = {2, 3};
  const planish_tensor input = {.dtype = PLANISH_FLOAT32, .rank = 2, .shape = shape, .data = values};

  /* The output's size follows from the input's, and its memory is ours. */
  planish_tensor output = {0};
  size_t bytes = 0;
  check(planish_context_describe_outputs(context, &input, 1, &output, 1));
  check(planish_tensor_bytes(&output, &bytes));
  float* result = malloc(bytes);
  output.data = result;
  check(planish_context_run(context, &input, 1, &output, 1));
  for (size_t index = 0; index < bytes / sizeof(float); ++index) printf("%g\n", result[index]);

  free(result);
  planish_context_free(context);
  planish_program_free(program);
  return 0;
}
