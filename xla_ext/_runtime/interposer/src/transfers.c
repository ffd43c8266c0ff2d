// Uploads and reads of 64-bit data.
#include <sys/mman.h>

#include "interposer.h"

static void free_uploaded(PJRT_Error* error, void* data) {
  discard(error);  // the buffer reports it
  free(data);
}

// Uploads dense, narrow `data` in place of the caller's, and frees it once the plugin is done with
// it. That may be long after the call: some plugins read an upload only when a program needs it.
static PJRT_Error* upload(const PJRT_Client_BufferFromHostBuffer_Args* original, void* data,
                          PJRT_Buffer** buffer, PJRT_Event** done) {
  if (!data) return out_of_memory();
  PJRT_Client_BufferFromHostBuffer_Args args;
  copy_padded(&args, PJRT_Client_BufferFromHostBuffer_Args_STRUCT_SIZE, original);
  int64_t strides[args.num_dims + 1], stride = narrow_size(args.type);
  for (size_t axis = args.num_dims; axis--; stride *= args.dims[axis]) strides[axis] = stride;
  if (args.num_byte_strides) args.byte_strides = strides;
  args.data = data;
  args.type = narrow_type(args.type);
  args.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes;
  PJRT_Error* error = real.PJRT_Client_BufferFromHostBuffer(&args);
  if (error) {
    free(data);
    return error;
  }
  // If this fails the data is leaked, which is better than freed too soon.
  discard(CALL(PJRT_Event_OnReady, .event = args.done_with_host_buffer, .callback = free_uploaded,
               .user_arg = data));
  *buffer = args.buffer;
  *done = args.done_with_host_buffer;
  return NULL;
}

static uint32_t* new_word(uint32_t value) {
  uint32_t* word = malloc(sizeof *word);
  if (word) *word = value;
  return word;
}

static PJRT_Error* upload_scalar(PJRT_Client_BufferFromHostBuffer_Args* args,
                                 PJRT_Buffer** delta) {
  uint64_t value;
  memcpy(&value, args->data, sizeof value);
  uint32_t low = value;
  uint32_t rest = (value >> 32) + (args->type == PJRT_Buffer_Type_S64 ? low >> 31 : 0);
  PJRT_Event* done = NULL;
  PJRT_Error* error = upload(args, new_word(rest), delta, &done);
  destroy_event(done);
  if (!error) error = upload(args, new_word(low), &args->buffer, &args->done_with_host_buffer);
  if (error) destroy_buffer(*delta);
  return error;
}

static size_t narrow_bytes(const PJRT_Client_BufferFromHostBuffer_Args* args) {
  size_t size = narrow_size(args->type);
  for (size_t axis = 0; axis < args->num_dims; axis++) size *= args->dims[axis];
  return size;
}

// Touching a large block page by page would cost more than narrowing into it.
static void* allocate_scratch(size_t size) {
  enum { HUGE_PAGE = 2 << 20 };
  if (size < 4 * HUGE_PAGE) return malloc(size + 1);
  void* block;
  if (posix_memalign(&block, HUGE_PAGE, size)) return NULL;
  madvise(block, size, MADV_HUGEPAGE);  // only a hint
  return block;
}

static PJRT_Error* upload_array(PJRT_Client_BufferFromHostBuffer_Args* args) {
  void* narrow = allocate_scratch(narrow_bytes(args));
  PJRT_Error* error = narrow ? narrow_elements(args, narrow) : out_of_memory();
  if (!error) return upload(args, narrow, &args->buffer, &args->done_with_host_buffer);
  free(narrow);
  return error;
}

PJRT_Error* buffer_from_host(PJRT_Client_BufferFromHostBuffer_Args* args) {
  if (narrow_type(args->type) == args->type) return real.PJRT_Client_BufferFromHostBuffer(args);
  WideBuffer facts = {.type = args->type};
  bool is_integer = args->type == PJRT_Buffer_Type_S64 || args->type == PJRT_Buffer_Type_U64;
  PJRT_Error* error =
      is_integer && !args->num_dims ? upload_scalar(args, &facts.delta) : upload_array(args);
  if (!error && (error = track_buffer(args->buffer, facts))) {
    destroy_buffer(args->buffer);
    destroy_event(args->done_with_host_buffer);
  }
  return error;
}

static PJRT_Error* upload_zeros_like(PJRT_Buffer* buffer, PJRT_Buffer_Type wide_type,
                                     PJRT_Buffer** zeros) {
  PJRT_Buffer_Dimensions_Args shape = ARGS(PJRT_Buffer_Dimensions, .buffer = buffer);
  PJRT_Buffer_Memory_Args place = ARGS(PJRT_Buffer_Memory, .buffer = buffer);
  PJRT_Error* error = real.PJRT_Buffer_Dimensions(&shape);
  if (error || (error = real.PJRT_Buffer_Memory(&place))) return error;
  PJRT_Client_BufferFromHostBuffer_Args like =
      ARGS(PJRT_Client_BufferFromHostBuffer, .client = client, .type = wide_type,
           .dims = shape.dims, .num_dims = shape.num_dims, .memory = place.memory);
  PJRT_Event* done = NULL;
  error = upload(&like, calloc(narrow_bytes(&like) + 1, 1), zeros, &done);
  destroy_event(done);
  return error;
}

PJRT_Error* delta_or_zeros(PJRT_Buffer* buffer, WideBuffer* wide, PJRT_Buffer** delta) {
  if (!wide->delta && !wide->zeros) {
    PJRT_Buffer *zeros, *none = NULL;
    PJRT_Error* error = upload_zeros_like(buffer, wide->type, &zeros);
    if (error) return error;
    if (!atomic_compare_exchange_strong(&wide->zeros, &none, zeros)) destroy_buffer(zeros);
  }
  *delta = wide->delta ? wide->delta : wide->zeros;
  return NULL;
}

// Reads a narrow buffer to `destination`, and waits until it is there.
static PJRT_Error* read_now(const PJRT_Buffer_ToHostBuffer_Args* original, PJRT_Buffer* source,
                            void* destination, size_t size, PJRT_Event** event) {
  PJRT_Buffer_ToHostBuffer_Args args =
      ARGS(PJRT_Buffer_ToHostBuffer, .src = source, .host_layout = original->host_layout,
           .dst = destination, .dst_size = size);
  PJRT_Error* error = real.PJRT_Buffer_ToHostBuffer(&args);
  if (error) return error;
  if ((error = CALL(PJRT_Event_Await, .event = args.event)) || !event) {
    destroy_event(args.event);
  } else {
    *event = args.event;
  }
  return error;
}

static PJRT_Error* read_wide(PJRT_Buffer_ToHostBuffer_Args* args, const WideBuffer* wide) {
  if (args->host_layout && args->host_layout->type == PJRT_Buffer_MemoryLayout_Type_Strides) {
    return make_error(PJRT_Error_Code_UNIMPLEMENTED,
                      "xla-ext: a 64-bit buffer cannot be read with byte strides; read it densely");
  }
  size_t half = args->dst_size / 2;
  uint32_t* delta = NULL;
  PJRT_Error* error = NULL;
  if (wide->delta) {
    delta = malloc(half + 1);
    error = delta ? read_now(args, wide->delta, delta, half, NULL) : out_of_memory();
  }
  if (!error) error = read_now(args, args->src, args->dst, half, &args->event);
  if (!error) widen_in_place(wide->type, args->dst, half);
  if (!error && delta) add_delta(args->dst, delta, half / sizeof *delta);
  free(delta);
  return error;
}

PJRT_Error* buffer_to_host(PJRT_Buffer_ToHostBuffer_Args* args) {
  WideBuffer* wide = wide_buffer(args->src);
  if (!args->dst) {  // the caller only asks for the size
    PJRT_Error* error = real.PJRT_Buffer_ToHostBuffer(args);
    if (wide && !error) args->dst_size *= 2;
    return error;
  }
  CheckResults* own = wide && !wide->delta ? wide->results : NULL;
  PJRT_Error* error = results_on_read(args->src, own, own ? wide->check : 0);
  if (error) return error;
  return wide ? read_wide(args, wide) : real.PJRT_Buffer_ToHostBuffer(args);
}
