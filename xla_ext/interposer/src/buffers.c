// Buffers that hold 32-bit elements and say that they hold 64-bit ones.
#include "interposer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a scalar's low word must come first");

static Table buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};

WideBuffer* wide_buffer(const PJRT_Buffer* buffer) {
  return (WideBuffer*)table_find(&buffers, buffer);
}

static void release_parts(const WideBuffer* wide) {
  destroy_buffer(wide->high_word);
  verdict_release(wide->verdict);
}

PJRT_Error* track_buffer(PJRT_Buffer* buffer, WideBuffer facts) {
  WideBuffer* wide = malloc(sizeof *wide);
  if (wide) {
    *wide = facts;
    wide->entry.handle = buffer;
    if (table_add(&buffers, &wide->entry)) return NULL;
  }
  release_parts(&facts);
  free(wide);
  return out_of_memory();
}

PJRT_Error* buffer_destroy(PJRT_Buffer_Destroy_Args* args) {
  WideBuffer* wide = (WideBuffer*)table_take(&buffers, args->buffer);
  if (wide) release_parts(wide);
  free(wide);
  return real.PJRT_Buffer_Destroy(args);
}

void drop_buffer(PJRT_Buffer* buffer) {
  if (buffer) discard(buffer_destroy(&ARGS(PJRT_Buffer_Destroy, .buffer = buffer)));
}

PJRT_Error* buffer_element_type(PJRT_Buffer_ElementType_Args* args) {
  WideBuffer* wide = wide_buffer(args->buffer);
  if (!wide) return real.PJRT_Buffer_ElementType(args);
  args->type = wide->type;
  return NULL;
}

// Uploads dense, narrow `data` in place of the caller's. It may be freed on return.
static PJRT_Error* upload(const PJRT_Client_BufferFromHostBuffer_Args* original, const void* data,
                          PJRT_Buffer** buffer, PJRT_Event** done) {
  PJRT_Client_BufferFromHostBuffer_Args args;
  copy_padded(&args, PJRT_Client_BufferFromHostBuffer_Args_STRUCT_SIZE, original);
  int64_t strides[args.num_dims + 1], stride = narrow_size(args.type);
  for (size_t axis = args.num_dims; axis--; stride *= args.dims[axis]) strides[axis] = stride;
  if (args.num_byte_strides) args.byte_strides = strides;
  args.data = data;
  args.type = narrow_type(args.type);
  args.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  PJRT_Error* error = real.PJRT_Client_BufferFromHostBuffer(&args);
  if (!error) *buffer = args.buffer, *done = args.done_with_host_buffer;
  return error;
}

static PJRT_Error* upload_scalar(PJRT_Client_BufferFromHostBuffer_Args* args,
                                 PJRT_Buffer** high_word) {
  uint32_t words[2];
  memcpy(words, args->data, sizeof words);
  PJRT_Event* done = NULL;
  PJRT_Error* error = upload(args, &words[1], high_word, &done);
  destroy_event(done);
  if (!error) error = upload(args, &words[0], &args->buffer, &args->done_with_host_buffer);
  if (error) destroy_buffer(*high_word);
  return error;
}

static PJRT_Error* upload_array(PJRT_Client_BufferFromHostBuffer_Args* args) {
  size_t size = narrow_size(args->type);
  for (size_t axis = 0; axis < args->num_dims; axis++) size *= args->dims[axis];
  void* narrow = malloc(size + 1);
  PJRT_Error* error = narrow ? narrow_elements(args, narrow) : out_of_memory();
  if (!error) error = upload(args, narrow, &args->buffer, &args->done_with_host_buffer);
  free(narrow);
  return error;
}

PJRT_Error* buffer_from_host(PJRT_Client_BufferFromHostBuffer_Args* args) {
  if (narrow_type(args->type) == args->type) return real.PJRT_Client_BufferFromHostBuffer(args);
  WideBuffer facts = {.type = args->type};
  bool is_integer = args->type == PJRT_Buffer_Type_S64 || args->type == PJRT_Buffer_Type_U64;
  PJRT_Error* error =
      is_integer && !args->num_dims ? upload_scalar(args, &facts.high_word) : upload_array(args);
  if (!error && (error = track_buffer(args->buffer, facts))) {
    destroy_buffer(args->buffer);
    destroy_event(args->done_with_host_buffer);
  }
  return error;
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
  PJRT_Error* error = NULL;
  if (wide->high_word) error = read_now(args, wide->high_word, (char*)args->dst + half, half, NULL);
  if (!error) error = read_now(args, args->src, args->dst, half, &args->event);
  if (!error && !wide->high_word) widen_in_place(wide->type, args->dst, half);
  return error;
}

PJRT_Error* buffer_to_host(PJRT_Buffer_ToHostBuffer_Args* args) {
  WideBuffer* wide = wide_buffer(args->src);
  if (!args->dst) {  // the caller only asks for the size
    PJRT_Error* error = real.PJRT_Buffer_ToHostBuffer(args);
    if (wide && !error) args->dst_size *= 2;
    return error;
  }
  PJRT_Error* error = verdicts_on_read(args->src, wide ? wide->verdict : NULL, wide ? wide->check : 0);
  if (error) return error;
  return wide ? read_wide(args, wide) : real.PJRT_Buffer_ToHostBuffer(args);
}

typedef PJRT_Error* Copy(PJRT_Buffer* source, void* destination, PJRT_Buffer** copy);

static PJRT_Error* to_device(PJRT_Buffer* source, void* device, PJRT_Buffer** copy) {
  PJRT_Buffer_CopyToDevice_Args args =
      ARGS(PJRT_Buffer_CopyToDevice, .buffer = source, .dst_device = device);
  PJRT_Error* error = real.PJRT_Buffer_CopyToDevice(&args);
  *copy = args.dst_buffer;
  return error;
}

static PJRT_Error* to_memory(PJRT_Buffer* source, void* memory, PJRT_Buffer** copy) {
  PJRT_Buffer_CopyToMemory_Args args =
      ARGS(PJRT_Buffer_CopyToMemory, .buffer = source, .dst_memory = memory);
  PJRT_Error* error = real.PJRT_Buffer_CopyToMemory(&args);
  *copy = args.dst_buffer;
  return error;
}

static PJRT_Error* copy_whole(Copy* copy, PJRT_Buffer* source, void* destination,
                              PJRT_Buffer** result) {
  WideBuffer* wide = wide_buffer(source);
  PJRT_Error* error = copy(source, destination, result);
  if (error || !wide) return error;
  WideBuffer facts = {.type = wide->type, .check = wide->check};
  if (wide->high_word) error = copy(wide->high_word, destination, &facts.high_word);
  if (!error) {
    facts.verdict = verdict_retain(wide->verdict);
    error = track_buffer(*result, facts);
  }
  if (error) destroy_buffer(*result);
  return error;
}

PJRT_Error* buffer_copy_to_device(PJRT_Buffer_CopyToDevice_Args* args) {
  return copy_whole(to_device, args->buffer, args->dst_device, &args->dst_buffer);
}

PJRT_Error* buffer_copy_to_memory(PJRT_Buffer_CopyToMemory_Args* args) {
  return copy_whole(to_memory, args->buffer, args->dst_memory, &args->dst_buffer);
}
