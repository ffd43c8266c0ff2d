// A PJRT plugin that wraps another. Its caller sees 64-bit types; the wrapped plugin does not.
// It moves bytes and forwards calls: Python decides what a program becomes.
#ifndef XLA_EXT_INTERPOSER_H_
#define XLA_EXT_INTERPOSER_H_

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_c_api.h"

#define EXPORT __attribute__((visibility("default")))
#define ARGS(function, ...) \
  ((function##_Args){.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__})
#define CALL(function, ...) real.function(&ARGS(function, __VA_ARGS__))

// ---- plugin.c

typedef struct {
  char* data;
  size_t size;
} Bytes;

// Python fills these with xla_ext_fill. An answer counts only if `code` is filled.
typedef struct {
  Bytes code;
  Bytes manifest;
  Bytes error;
  Bytes cached;       // a serialized executable of `code`, if there is one
  Bytes cache_entry;  // filled if Python wants one to be stored
  bool interrupted;  // Ctrl-C came meanwhile, and is to be delivered after the call
} Answer;

typedef struct {
  const char* library_path;
  bool narrows_buffers;
  void (*rewrite)(const PJRT_Program* program, const Bytes* options, Answer* answer);
  void (*describe)(const PJRT_Program* optimized, const Bytes* manifest, Answer* answer);
  void (*store)(const Bytes* executable, Answer* answer);
  int (*take_interrupt)(void);  // PyOS_InterruptOccurred
  // Py_AddPendingCall, which needs no GIL, and what it should call with a Notice.
  int (*defer)(int (*function)(void*), void* argument);
  int (*notice)(void* notice);
} Setup;

extern Setup setup;
extern PJRT_Client* client;  // torch_xla makes one
extern PJRT_Api real;  // entries that the wrapped plugin lacks are NULL

// Copies a PJRT struct of any age into a zeroed one of the size that this header knows.
void copy_padded(void* padded, size_t known_size, const void* original);
// Takes a pending Ctrl-C, which would end the next call to Python before its first line.
void hold_interrupt(Answer* answer);
void destroy_buffer(PJRT_Buffer* buffer);
void destroy_event(PJRT_Event* event);

// ---- errors.c

PJRT_Error* make_error(PJRT_Error_Code code, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
PJRT_Error* out_of_memory(void);
void discard(PJRT_Error* error);
PJRT_Error_Destroy error_destroy;
PJRT_Error_Message error_message;
PJRT_Error_GetCode error_get_code;

// ---- table.c: what we know about a handle of the wrapped plugin

typedef struct Entry {
  const void* handle;
  struct Entry* next;
} Entry;

typedef struct {
  pthread_mutex_t lock;
  Entry** buckets;
  size_t bucket_count, size;
} Table;

bool table_add(Table* table, Entry* entry);
Entry* table_find(Table* table, const void* handle);
Entry* table_take(Table* table, const void* handle);

// ---- manifest.c: how a rewritten program's signature differs from the original's

enum { NONE = -1 };

typedef struct {
  int32_t wide_type;  // the PJRT_Buffer_Type that the caller expects, or NONE
  int32_t delta;     // the output that holds this one's delta, or NONE
  int32_t check;      // the check that says whether this output fits, or NONE
} Output;

typedef struct {
  atomic_int references;
  Bytes source;
  size_t split_argument_count, output_count, real_output_count, check_count;
  const int32_t* split_arguments;  // those whose delta the program takes, in rising order
  const Output* outputs;
  const char* messages[];
} Manifest;

Manifest* manifest_parse(const char* data, size_t size);  // NULL if malformed
Manifest* manifest_retain(Manifest* manifest);
void manifest_release(Manifest* manifest);

// ---- check_results.c: the results of a program's checks, on their way to the host

typedef struct CheckResults CheckResults;

// Takes `status`. `device` is NULL for a launch on all devices.
PJRT_Error* results_watch(Manifest* manifest, PJRT_Buffer* status, PJRT_Device* device,
                          CheckResults** results);
CheckResults* results_retain(CheckResults* results);
void results_release(CheckResults* results);
void results_on_launch(PJRT_Device* device);
void results_on_use(CheckResults* results, int check);
PJRT_Error* results_on_read(PJRT_Buffer* buffer, CheckResults* own, int check);

// ---- host_convert.c: narrowing and widening of host data

typedef enum { NOTICE_FLOAT64 = 1, NOTICE_INFINITE = 2 } Notice;

PJRT_Buffer_Type narrow_type(PJRT_Buffer_Type type);  // the type itself unless it is wide
size_t narrow_size(PJRT_Buffer_Type wide_type);
// Writes the upload's elements densely, in row-major order.
PJRT_Error* narrow_elements(const PJRT_Client_BufferFromHostBuffer_Args* upload, void* out);
void widen_in_place(PJRT_Buffer_Type wide_type, void* data, size_t narrow_bytes);
void add_delta(void* integers, const uint32_t* delta, size_t count);

// ---- buffers.c

// An integer is its 32-bit value plus its high-word delta times 2^32. Most have no delta.
typedef struct {
  Entry entry;
  PJRT_Buffer_Type type;
  PJRT_Buffer* delta;
  _Atomic(PJRT_Buffer*) zeros;  // made when a program wants a delta that there is not
  CheckResults* results;             // only a checked output has one
  int check;
} WideBuffer;

WideBuffer* wide_buffer(const PJRT_Buffer* buffer);
// Takes what `facts` holds, even if it fails.
PJRT_Error* track_buffer(PJRT_Buffer* buffer, WideBuffer facts);
void drop_buffer(PJRT_Buffer* buffer);
PJRT_Buffer_Destroy buffer_destroy;
PJRT_Buffer_ElementType buffer_element_type;
PJRT_Buffer_CopyToDevice buffer_copy_to_device;
PJRT_Buffer_CopyToMemory buffer_copy_to_memory;

// ---- transfers.c

PJRT_Error* delta_or_zeros(PJRT_Buffer* buffer, WideBuffer* wide, PJRT_Buffer** delta);
PJRT_Client_BufferFromHostBuffer buffer_from_host;
PJRT_Buffer_ToHostBuffer buffer_to_host;

// ---- raw_access.c: entries that would carry 64-bit data past us

PJRT_Buffer_CopyRawToHost buffer_copy_raw_to_host;
PJRT_Buffer_OpaqueDeviceMemoryDataPointer buffer_memory_pointer;
PJRT_Buffer_UnsafePointer buffer_unsafe_pointer;
PJRT_Client_FulfillAliasBuffer fulfill_alias;
PJRT_Client_CreateViewOfDeviceBuffer create_view;
PJRT_Client_CreateUninitializedBuffer create_uninitialized;
PJRT_Client_CreateAliasBuffer create_alias;
PJRT_Client_CreateBuffersForAsyncHostToDevice create_for_async_upload;
PJRT_Compile compile_ahead_of_time;

// ---- programs.c

Manifest* manifest_of(const void* executable);
PJRT_Client_Compile client_compile;
PJRT_LoadedExecutable_Destroy loaded_destroy;
PJRT_LoadedExecutable_GetExecutable loaded_get_executable;
PJRT_Executable_Destroy executable_destroy;
PJRT_Executable_OptimizedProgram executable_optimized_program;
PJRT_Executable_NumOutputs executable_num_outputs;
PJRT_Executable_OutputElementTypes executable_output_types;
PJRT_Executable_OutputDimensions executable_output_dimensions;
PJRT_Executable_OutputMemoryKinds executable_output_memory_kinds;

// ---- execute.c, cache.c

PJRT_LoadedExecutable_Execute loaded_execute;
bool load_cached(PJRT_Client_Compile_Args* args, const Bytes* serialized);
void store_cached(PJRT_LoadedExecutable* loaded, Answer* answer);
PJRT_Executable_Serialize executable_serialize;
PJRT_Executable_DeserializeAndLoad executable_deserialize;

#endif
