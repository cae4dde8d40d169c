/* How an application adds a kind of device. Both libraries have this.
 *
 * The device runs the code of one of the compiler's targets. The runtime checks inputs, works out sizes and
 * plans memory; the driver allocates, copies, loads code and launches kernels. Any thread may call any of its
 * functions. One that returns text returns null on success, and otherwise a message that stays valid until
 * that thread's next call. */
#ifndef PLANISH_DRIVER_H
#define PLANISH_DRIVER_H

/* NOLINTBEGIN: C has other conventions than C++. */
#include "planish/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* A shared object for a CPU target, PTX for CUDA. */
typedef struct {
  const void* code;
  size_t bytes;
} planish_module;

typedef struct {
  size_t module;
  const char* symbol;
  /* For a GPU target. */
  uint32_t threads;
  uint32_t shared_bytes;
  uint32_t cluster;
} planish_kernel;

typedef struct {
  size_t kernel;
  /* Blocks for a GPU target. For a CPU target the first is the number of tasks. */
  uint32_t grid[3];
  /* Addresses on the device. */
  void* const* buffers;
  size_t buffer_count;
} planish_launch;

/* Launches to run one after another. */
typedef struct {
  const planish_launch* launches;
  size_t launch_count;
  /* On the host. */
  const int64_t* sizes;
  size_t size_count;
  /* On the device, for one task at a time. */
  void* scratch;
} planish_batch;

/* What a kernel of a CPU target is. It is called once for each task. */
typedef void (*planish_cpu_kernel)(void* const* buffers, const int64_t* sizes, uint32_t* status,
                                   void* scratch, int64_t task);

typedef struct {
  /* Lower-case letters, digits and "_". The devices are then NAME:0, NAME:1 and so on. */
  const char* name;
  const planish_device_info* devices;
  size_t device_count;
  /* Is handed to each function. */
  void* self;

  /* An address on a boundary of 128 bytes, to which offsets may be added, or null. */
  void* (*allocate)(void* self, int32_t ordinal, size_t bytes);
  void (*release)(void* self, int32_t ordinal, void* memory);
  /* Either side may be on the host. Waits for the end. */
  const char* (*copy)(void* self, int32_t ordinal, void* destination, const void* source, size_t bytes);
  /* The modules and kernels live until `unload`. */
  const char* (*load)(void* self, int32_t ordinal, const planish_module* modules, size_t module_count,
                      const planish_kernel* kernels, size_t kernel_count, void** loaded);
  void (*unload)(void* self, void* loaded);
  /* Waits for the end. `status` is 0, and takes what the kernels write to their status word. */
  const char* (*run)(void* self, void* loaded, const planish_batch* batch, uint32_t* status);
} planish_driver;

/* The description is copied. The functions and `self` must stay valid for as long as the process lives. */
planish_status planish_register_driver(const planish_driver* driver);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
