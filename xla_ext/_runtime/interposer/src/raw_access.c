// Entries that reach device memory or the compiler by another way. 64-bit data is refused there,
// and a look at any other buffer counts as a read.
#include "interposer.h"

static PJRT_Error* refuse(const char* what) {
  return make_error(PJRT_Error_Code_UNIMPLEMENTED,
                    "xla-ext: a 64-bit tensor is stored in 32 bits, so it cannot be %s; cast it to "
                    "a 32-bit type first, or copy it through the CPU",
                    what);
}

static bool is_wide(PJRT_Buffer_Type type) { return narrow_type(type) != type; }

static PJRT_Error* on_raw_access(PJRT_Buffer** buffer) {
  if (wide_buffer(*buffer)) return refuse("shared as raw memory, as DLPack does");
  PJRT_Error* error = objection_to_reading(*buffer);
  RowBuffer* rows = row_buffer(*buffer);
  if (rows) rows->is_shared = true;
  return error ? error : make_dense(ask_helper, buffer);
}

// JAX reads the memory of a buffer on a CPU in place, and asks for a copy of any other.
PJRT_Error* buffer_is_on_cpu(PJRT_Buffer_IsOnCpu_Args* args) {
  args->is_on_cpu = false;
  return wide_buffer(args->buffer) ? NULL : real.PJRT_Buffer_IsOnCpu(args);
}

PJRT_Error* buffer_copy_raw_to_host(PJRT_Buffer_CopyRawToHost_Args* args) {
  PJRT_Error* error = on_raw_access(&args->buffer);
  return error ? error : real.PJRT_Buffer_CopyRawToHost(args);
}

PJRT_Error* buffer_memory_pointer(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args* args) {
  PJRT_Error* error = on_raw_access(&args->buffer);
  return error ? error : real.PJRT_Buffer_OpaqueDeviceMemoryDataPointer(args);
}

PJRT_Error* buffer_unsafe_pointer(PJRT_Buffer_UnsafePointer_Args* args) {
  PJRT_Error* error = on_raw_access(&args->buffer);
  return error ? error : real.PJRT_Buffer_UnsafePointer(args);
}

PJRT_Error* fulfill_alias(PJRT_Client_FulfillAliasBuffer_Args* args) {
  if (wide_buffer(args->buffer)) return refuse("given to an alias");
  return real.PJRT_Client_FulfillAliasBuffer(args);
}

PJRT_Error* create_view(PJRT_Client_CreateViewOfDeviceBuffer_Args* args) {
  if (is_wide(args->element_type)) return refuse("made from raw memory, as DLPack does");
  return real.PJRT_Client_CreateViewOfDeviceBuffer(args);
}

PJRT_Error* create_uninitialized(PJRT_Client_CreateUninitializedBuffer_Args* args) {
  if (is_wide(args->shape_element_type)) return refuse("allocated as raw memory");
  return real.PJRT_Client_CreateUninitializedBuffer(args);
}

PJRT_Error* create_alias(PJRT_Client_CreateAliasBuffer_Args* args) {
  if (is_wide(args->shape_element_type)) return refuse("made as an alias");
  return real.PJRT_Client_CreateAliasBuffer(args);
}

PJRT_Error* create_for_async_upload(PJRT_Client_CreateBuffersForAsyncHostToDevice_Args* args) {
  for (size_t i = 0; i < args->num_shape_specs; i++) {
    if (is_wide(args->shape_specs[i].element_type)) return refuse("uploaded as raw bytes");
  }
  return real.PJRT_Client_CreateBuffersForAsyncHostToDevice(args);
}

PJRT_Error* compile_ahead_of_time(PJRT_Compile_Args* args) {
  (void)args;
  return make_error(PJRT_Error_Code_UNIMPLEMENTED,
                    "xla-ext: PJRT_Compile is not supported; compile with PJRT_Client_Compile");
}
