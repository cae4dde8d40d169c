/* The C API: load a compiled .pln and run it. libplanish_runtime has it, and so does libplanish.
 *
 * A function that returns planish_status leaves its message for planish_last_error when it fails. */
#ifndef PLANISH_RUNTIME_H
#define PLANISH_RUNTIME_H

/* NOLINTBEGIN: C has other conventions than C++. */
#include <stdbool.h>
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
  const char*
      device; /* Such as "cpu", "cuda:1" or "auto". Null is the CPU if the artifact has code for one. */
  int32_t threads;
  int32_t skip_weight_checksum;
  /* Whether a device that is absent, or cannot run the program, gives way to another. */
  bool allow_fallback;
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
/* The CPU threads of its runs, the caller's included. 0 is as many as the program was loaded with. */
planish_status planish_context_set_threads(planish_context* context, int32_t threads);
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

/* Like planish_context_run, but behind the work on `stream`: a CUstream for CUDA, and otherwise null. It may
 * return before the run ends, so the tensors' memory must live until planish_context_synchronize. */
planish_status planish_context_start(planish_context* context, const planish_tensor* inputs,
                                     size_t input_count, const planish_tensor* outputs, size_t output_count,
                                     void* stream);
/* Waits for a started run, and fails if that has. */
planish_status planish_context_synchronize(planish_context* context);

/* Any thread may call this. The context's current or next run that has a branch or a loop then fails. */
void planish_context_cancel(planish_context* context);

/* What a run on inputs of these shapes needs on the program's device: weights, working memory and outputs. A
 * program with a state, branches, loops or sizes that depend on data may need more. */
planish_status planish_program_estimate_memory(const planish_program* program, const planish_tensor* inputs,
                                               size_t input_count, int64_t* bytes);

/* Fills `outputs`, and returns null or an error message that outlives the call. All tensors are on the host.
 */
typedef const char* (*planish_function)(const planish_tensor* inputs, size_t input_count,
                                        const planish_tensor* outputs, size_t output_count, void* user_data);
/* Programs find it by its name whenever they call it. A null function removes it. */
planish_status planish_register_function(const char* name, planish_function function, void* user_data);

/* ---- Devices. capabilities.h and memory.h explain the fields. A number that is not known is -1. */

enum { PLANISH_DEVICE_CPU, PLANISH_DEVICE_DISCRETE, PLANISH_DEVICE_INTEGRATED, PLANISH_DEVICE_SOFTWARE };

typedef struct {
  int32_t type;
  const char* model;
  const char* version;
  const char* target;
  int32_t processors;
  int32_t threads;
  int64_t total_bytes;
  int64_t max_tensor_bytes;
  /* From a custom driver, none stands for all. */
  const int32_t* dtypes;
  size_t dtype_count;
  const char* simd;
  bool tensor_cores;
  int32_t subgroup_size;
} planish_device_info;

typedef struct {
  const char* name;
  /* Null if this machine has the device. */
  const char* why_absent;
  const char* summary;
  planish_device_info info;
  int64_t free_bytes;
  int32_t max_rank;
  bool jit, autodiff, batching, sparse, mixed_precision, distributed;
} planish_capabilities;

size_t planish_device_count(void);
planish_status planish_capabilities_at(size_t index, const planish_capabilities** capabilities);
planish_status planish_capabilities_of(const char* device, const planish_capabilities** capabilities);
void planish_capabilities_free(const planish_capabilities* capabilities);
/* A reduction is an operation too. */
planish_status planish_supports(const planish_capabilities* capabilities, const char* operation,
                                int32_t dtype, bool* answer);
planish_status planish_supports_einsum(const planish_capabilities* capabilities, const char* equation,
                                       int32_t dtype, bool* answer);
/* PLANISH_OK if the device can run the file. Otherwise planish_last_error says why not. */
planish_status planish_can_execute_on(const char* path, const char* device);

typedef struct {
  int64_t used_bytes, peak_bytes, free_bytes, limit_bytes;
} planish_memory_use;

planish_status planish_memory_get(const char* device, planish_memory_use* use);
planish_status planish_memory_reset_peak(const char* device);
/* -1 lifts the limit. */
planish_status planish_memory_set_limit(const char* device, int64_t bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
