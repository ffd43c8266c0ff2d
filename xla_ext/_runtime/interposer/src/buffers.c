// Buffers that hold 32-bit elements and say that they hold 64-bit ones.
#include <stdio.h>

#include "interposer.h"

static Table buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static WideBuffer* retyped_buffer(const PJRT_Buffer* buffer) {
  return (WideBuffer*)table_find(&buffers, buffer);
}

WideBuffer* wide_buffer(const PJRT_Buffer* buffer) {
  WideBuffer* wide = retyped_buffer(buffer);
  return wide && wide->type != PJRT_Buffer_Type_BF16 ? wide : NULL;
}

Span span_of(const WideBuffer* wide) {
  if (!wide->launch || !results_passed(wide->launch, wide->check)) return wide->span;
  Span span = wide->span, word = word_span(wide->type);
  return (Span){span.low > word.low ? span.low : word.low,
                span.high < word.high ? span.high : word.high};
}

static void list_candidate(Entry* entry, void* stream) {
  WideBuffer* wide = (WideBuffer*)entry;
  if (!is_wide_integer(wide->type)) return;
  PJRT_Buffer_Dimensions_Args shape =
      ARGS(PJRT_Buffer_Dimensions, .buffer = (PJRT_Buffer*)entry->handle);
  discard(real.PJRT_Buffer_Dimensions(&shape));
  // Most outputs that may not fit do, and a variant that is too wide would stay so.
  Span span = wide->launch ? word_span(wide->type) : wide->span;
  Candidate candidate = {span, wide->type, shape.num_dims, 1, wide->is_used};
  for (size_t axis = 0; axis < shape.num_dims; axis++) candidate.size *= shape.dims[axis];
  fwrite(&candidate, sizeof candidate, 1, stream);
}

Bytes list_candidates(void) {
  Bytes list = {0};
  FILE* stream = open_memstream(&list.data, &list.size);
  if (!stream) return list;
  table_visit(&buffers, list_candidate, stream);
  fclose(stream);
  list.size -= list.size % sizeof(Candidate);  // memory may have run out
  return list;
}

static void release_parts(const WideBuffer* wide) {
  destroy_buffer(wide->second);
  destroy_buffer(wide->filled);
  launch_release(wide->launch);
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
  origin_forget(args->buffer);
  rows_forget(args->buffer);
  return real.PJRT_Buffer_Destroy(args);
}

void drop_buffer(PJRT_Buffer* buffer) {
  if (buffer) discard(buffer_destroy(&ARGS(PJRT_Buffer_Destroy, .buffer = buffer)));
}

PJRT_Error* buffer_element_type(PJRT_Buffer_ElementType_Args* args) {
  WideBuffer* wide = retyped_buffer(args->buffer);
  if (!wide) return real.PJRT_Buffer_ElementType(args);
  args->type = wide->type;
  return NULL;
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
  WideBuffer* wide = retyped_buffer(source);
  PJRT_Buffer* dense = source;
  PJRT_Error* error = make_dense(ask_helper, &dense);
  if (error || (error = copy(dense, destination, result))) return error;
  if ((error = origin_copy(source, *result))) drop_buffer(*result);
  if (error || !wide) return error;
  WideBuffer facts =
      {.type = wide->type, .fill = wide->fill, .span = wide->span, .check = wide->check};
  if (wide->second) error = copy(wide->second, destination, &facts.second);
  if (!error) {
    facts.launch = launch_retain(wide->launch);
    error = track_buffer(*result, facts);
  }
  if (error) drop_buffer(*result);
  return error;
}

PJRT_Error* buffer_copy_to_device(PJRT_Buffer_CopyToDevice_Args* args) {
  return copy_whole(to_device, args->buffer, args->dst_device, &args->dst_buffer);
}

PJRT_Error* buffer_copy_to_memory(PJRT_Buffer_CopyToMemory_Args* args) {
  return copy_whole(to_memory, args->buffer, args->dst_memory, &args->dst_buffer);
}
