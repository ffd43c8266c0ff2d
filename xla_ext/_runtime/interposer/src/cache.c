// Loads and stores the executables that executable_cache.py keeps. A failure only means a compile.
#include "interposer.h"

PJRT_LoadedExecutable* load_cached(const Bytes* serialized) {
  if (!serialized->data || !real.PJRT_Executable_DeserializeAndLoad) return NULL;
  PJRT_Executable_DeserializeAndLoad_Args load =
      ARGS(PJRT_Executable_DeserializeAndLoad, .client = client,
           .serialized_executable = serialized->data,
           .serialized_executable_size = serialized->size);
  PJRT_Error* error = real.PJRT_Executable_DeserializeAndLoad(&load);
  discard(error);
  return error ? NULL : load.loaded_executable;
}

Bytes serialized_copy(PJRT_LoadedExecutable* loaded) {
  Bytes copy = {0};
  if (!real.PJRT_Executable_Serialize) return copy;
  PJRT_LoadedExecutable_GetExecutable_Args inner =
      ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded);
  PJRT_Error* error = real.PJRT_LoadedExecutable_GetExecutable(&inner);
  discard(error);
  if (error) return copy;
  PJRT_Executable_Serialize_Args out =
      ARGS(PJRT_Executable_Serialize, .executable = inner.executable);
  discard(error = real.PJRT_Executable_Serialize(&out));
  if (!error) {
    xla_ext_fill(&copy, out.serialized_bytes, out.serialized_bytes_size);
    out.serialized_executable_deleter(out.serialized_executable);
  }
  discard(CALL(PJRT_Executable_Destroy, .executable = inner.executable));
  return copy;
}

void store_cached(Ask* ask, PJRT_LoadedExecutable* loaded, const Bytes* cache_entry) {
  Bytes executable = cache_entry->data ? serialized_copy(loaded) : (Bytes){0};
  if (!executable.data) return;
  Answer answer = {0};
  ask(&(Request){STORE, {*cache_entry, executable}}, &answer);
  close_answer(&answer);
  free(executable.data);
}

// torch_xla's own cache key knows nothing of our settings, so it gets nothing that could be loaded.

static void keep(PJRT_SerializedExecutable* serialized) { (void)serialized; }

PJRT_Error* executable_serialize(PJRT_Executable_Serialize_Args* args) {
  static const char note[] = "xla-ext keeps this executable in a file of its own.\n";
  args->serialized_bytes = note;
  args->serialized_bytes_size = sizeof note - 1;
  args->serialized_executable = NULL;
  args->serialized_executable_deleter = keep;
  return NULL;
}

PJRT_Error* executable_deserialize(PJRT_Executable_DeserializeAndLoad_Args* args) {
  (void)args;
  return make_error(PJRT_Error_Code_UNIMPLEMENTED,
                    "xla-ext: an executable that has not been through the passes cannot be loaded");
}
