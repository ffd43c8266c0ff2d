// A gradient in row form says that it is the whole array, which is built only if it is needed.
#include "interposer.h"

// The program that builds one of a manifest's outputs.
typedef struct Densifier {
  int64_t output;
  Variant variant;
  struct Densifier* next;
} Densifier;

static Table buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // for the lists of densifiers

RowBuffer* row_buffer(const PJRT_Buffer* buffer) {
  return (RowBuffer*)table_find(&buffers, buffer);
}

PJRT_Error* rows_track(PJRT_Buffer* rows, PJRT_Buffer** parts, Manifest* manifest, size_t output) {
  PJRT_Buffer_Dimensions_Args shape = ARGS(PJRT_Buffer_Dimensions, .buffer = rows);
  PJRT_Error* error = real.PJRT_Buffer_Dimensions(&shape);
  RowBuffer* record = error ? NULL : malloc(sizeof *record + shape.num_dims * sizeof(int64_t));
  if (record) {
    *record = (RowBuffer){.entry.handle = rows, .ids = parts[0], .other_row = parts[1],
                          .manifest = manifest, .output = output, .stored_count = shape.dims[0],
                          .size = 1};
    for (size_t axis = 0; axis < shape.num_dims; axis++) {
      record->dims[axis] = axis ? shape.dims[axis] : manifest->outputs[output].row_count;
      record->size *= record->dims[axis];
    }
  }
  if (!record || !table_add(&buffers, &record->entry)) {
    free(record);
    return error ? error : out_of_memory();
  }
  manifest_retain(manifest);
  parts[0] = parts[1] = NULL;
  return NULL;
}

void rows_forget(const PJRT_Buffer* buffer) {
  RowBuffer* record = (RowBuffer*)table_take(&buffers, buffer);
  if (!record) return;
  destroy_buffer(record->ids);
  destroy_buffer(record->other_row);
  destroy_buffer(record->dense);
  manifest_release(record->manifest);
  free(record);
}

// No lock is held over the compile, which may wait for the GIL. Two threads may both make one.
static PJRT_Error* find_densifier(Ask* ask, const RowBuffer* record, Densifier** found) {
  Manifest* manifest = record->manifest;
  pthread_mutex_lock(&lock);
  Densifier* densifier = manifest->densifiers;
  pthread_mutex_unlock(&lock);
  while (densifier && densifier->output != record->output) densifier = densifier->next;
  if ((*found = densifier)) return NULL;
  if (!(densifier = calloc(1, sizeof *densifier))) return out_of_memory();
  int64_t numbers[] = {densifier->output = record->output, record->stored_count};
  Request request = {DENSIFY, {manifest->source, {(char*)numbers, sizeof numbers}}};
  const char* format = manifest->counts.is_mlir ? "mlir" : "hlo";
  PJRT_Error* error = compile_variant(ask, &request, format, &densifier->variant);
  if (error) {
    free(densifier);
    return error;
  }
  allow_unloading(&densifier->variant);
  pthread_mutex_lock(&lock);
  densifier->next = manifest->densifiers;
  *found = manifest->densifiers = densifier;
  pthread_mutex_unlock(&lock);
  return NULL;
}

void densifiers_destroy(Densifier* densifier) {
  for (Densifier* next; densifier; densifier = next) {
    next = densifier->next;
    variant_destroy(&densifier->variant);
    manifest_release(densifier->variant.manifest);
    free(densifier);
  }
}

static PJRT_Error* build_dense(Ask* ask, RowBuffer* record) {
  PJRT_Buffer *rows = (PJRT_Buffer*)record->entry.handle, *dense, *none = NULL;
  PJRT_Buffer_Device_Args owner = ARGS(PJRT_Buffer_Device, .buffer = rows);
  Densifier* densifier;
  PJRT_Error* error = real.PJRT_Buffer_Device(&owner);
  if (error || (error = find_densifier(ask, record, &densifier))) return error;
  if ((error = variant_hold(&densifier->variant))) return error;
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Buffer* const* arguments = (PJRT_Buffer*[]){rows, record->ids, record->other_row};
  error = CALL(PJRT_LoadedExecutable_Execute, .executable = densifier->variant.executable,
               .options = &options, .argument_lists = &arguments, .num_devices = 1, .num_args = 3,
               .output_lists = (PJRT_Buffer**[]){&dense}, .execute_device = owner.device);
  variant_let_go(&densifier->variant);
  if (!error && !atomic_compare_exchange_strong(&record->dense, &none, dense)) {
    destroy_buffer(dense);
  }
  return error;
}

PJRT_Error* make_dense(Ask* ask, PJRT_Buffer** buffer) {
  RowBuffer* record = row_buffer(*buffer);
  PJRT_Error* error = record && !record->dense ? build_dense(ask, record) : NULL;
  if (record && !error) *buffer = record->dense;
  return error;
}

PJRT_Error* buffer_dimensions(PJRT_Buffer_Dimensions_Args* args) {
  PJRT_Error* error = real.PJRT_Buffer_Dimensions(args);
  RowBuffer* record = row_buffer(args->buffer);
  if (record) args->dims = record->dims;
  return error;
}

PJRT_Error* buffer_unpadded_dimensions(PJRT_Buffer_UnpaddedDimensions_Args* args) {
  PJRT_Error* error = real.PJRT_Buffer_UnpaddedDimensions(args);
  RowBuffer* record = row_buffer(args->buffer);
  if (record) args->unpadded_dims = record->dims;
  return error;
}
