/* The C API: load a compiled .pln and run it. libplanish_runtime has it, and so does libplanish.
 *
 * A function that returns planish_status leaves its message for planish_last_error when it fails. */
#ifndef PLANISH_RUNTIME_H
#define PLANISH_RUNTIME_H

/* NOLINTBEGIN: C has other conventions than C++. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum { PLANISH_OK = 0, PLANISH_ERROR = 1 } planish_status;

/* The numbers are ONNX's. */
enum {
  PLANISH_FLOAT32 = 1,
  PLANISH_UINT8 = 2,
  PLANISH_INT8 = 3,
  PLANISH_UINT16 = 4,
  PLANISH_INT16 = 5,
  PLANISH_INT32 = 6,
  PLANISH_INT64 = 7,
  PLANISH_BOOL = 9,
  PLANISH_FLOAT16 = 10,
  PLANISH_FLOAT64 = 11,
  PLANISH_UINT32 = 12,
  PLANISH_UINT64 = 13,
  PLANISH_BFLOAT16 = 16,
  /* Each element of these takes a byte, whose low bits it is. */
  PLANISH_FLOAT8E4M3FN = 17,
  PLANISH_FLOAT8E4M3FNUZ = 18,
  PLANISH_FLOAT8E5M2 = 19,
  PLANISH_FLOAT8E5M2FNUZ = 20,
  PLANISH_UINT4 = 21,
  PLANISH_INT4 = 22,
  PLANISH_FLOAT4E2M1 = 23,
  PLANISH_FLOAT8E8M0 = 24,
  PLANISH_UINT2 = 25,
  PLANISH_INT2 = 26,
  PLANISH_FLOAT6E2M3 = 27,
  PLANISH_FLOAT6E3M2 = 28
};

/* A dense row-major array in the caller's memory. */
typedef struct {
  int32_t dtype;
  size_t rank;
  const int64_t* shape;
  void* data;
  /* Nonzero if `data` is in the memory of the program's device, rather than the host's. */
  int32_t on_device;
} planish_tensor;

/* An input or an output as the program declares it. Its pointers live as long as the program. */
typedef struct {
  const char* name;
  int32_t dtype;
  size_t rank;
  const int64_t* shape; /* -1 where the size is not fixed */
} planish_tensor_spec;

/* All zeros gives the defaults. */
typedef struct {
  const char* device; /* "cpu", "cuda" or "cuda:N". Null is the CPU if the artifact has code for one. */
  int32_t threads;
  int32_t skip_weight_checksum;
} planish_load_options;

/* Immutable: any number of threads may use one. */
typedef struct planish_program planish_program;
/* The working memory and threads for one run at a time. It keeps its program alive. */
typedef struct planish_context planish_context;
/* What a program keeps from run to run, for one conversation. It keeps its program alive. */
typedef struct planish_state planish_state;

/* The message of this thread's latest failure, valid until its next. */
const char* planish_last_error(void);

/* The bytes of a tensor's elements. */
planish_status planish_tensor_bytes(const planish_tensor* tensor, size_t* bytes);

/* An artifact holds machine code: load only what you would trust as a shared library. `options` may be null.
 */
planish_status planish_program_load(const char* path, const planish_load_options* options,
                                    planish_program** program);
void planish_program_free(planish_program* program);

size_t planish_program_input_count(const planish_program* program);
size_t planish_program_output_count(const planish_program* program);
planish_status planish_program_input(const planish_program* program, size_t index, planish_tensor_spec* spec);
planish_status planish_program_output(const planish_program* program, size_t index,
                                      planish_tensor_spec* spec);

planish_status planish_context_create(const planish_program* program, planish_context** context);
void planish_context_free(planish_context* context);
/* The context's runs update `state` from now on. With null, each starts afresh. */
planish_status planish_context_set_state(planish_context* context, planish_state* state);

/* An empty state with room for `capacity` positions. A run that fails leaves it as it was. */
planish_status planish_state_create(const planish_program* program, int64_t capacity, int64_t batch,
                                    planish_state** state);
planish_status planish_state_copy(const planish_state* source, planish_state** state);
void planish_state_free(planish_state* state);
planish_status planish_state_length(const planish_state* state, int64_t* length);
planish_status planish_state_truncate(planish_state* state, int64_t length);
planish_status planish_state_reset(planish_state* state);

/* Sets the dtype, rank and shape of each output for these inputs, whose data is read only by a program with
 * branches, loops or sizes that depend on data. The shapes belong to the context, and change when it is given
 * inputs of other shapes. Tensors are in the program's order. */
planish_status planish_context_describe_outputs(planish_context* context, const planish_tensor* inputs,
                                                size_t input_count, planish_tensor* outputs,
                                                size_t output_count);

/* Runs the program and waits for it. The outputs overlap neither each other nor an input. */
planish_status planish_context_run(planish_context* context, const planish_tensor* inputs, size_t input_count,
                                   const planish_tensor* outputs, size_t output_count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
