// A serialized executable is our cache tag and a NUL, the manifest's size, the manifest, and the
// wrapped plugin's bytes. torch_xla's cache key knows nothing of our settings, so the tag is what
// keeps an executable that was made under other ones from being loaded.
#include "interposer.h"

static void free_serialized(PJRT_SerializedExecutable* serialized) { free(serialized); }

PJRT_Error* executable_serialize(PJRT_Executable_Serialize_Args* args) {
  PJRT_Error* error = real.PJRT_Executable_Serialize(args);
  if (error) return error;
  Bytes manifest = manifest_of(args->executable)->source;
  size_t tag_size = strlen(setup.cache_tag) + 1;
  size_t size = tag_size + sizeof manifest.size + manifest.size + args->serialized_bytes_size;
  char* whole = malloc(size);
  if (whole) {
    char* next = mempcpy(whole, setup.cache_tag, tag_size);
    next = mempcpy(next, &manifest.size, sizeof manifest.size);
    next = mempcpy(next, manifest.data, manifest.size);
    memcpy(next, args->serialized_bytes, args->serialized_bytes_size);
  }
  args->serialized_executable_deleter(args->serialized_executable);
  args->serialized_bytes = whole;
  args->serialized_bytes_size = size;
  args->serialized_executable = (PJRT_SerializedExecutable*)whole;
  args->serialized_executable_deleter = free_serialized;
  return whole ? NULL : out_of_memory();
}

PJRT_Error* executable_deserialize(PJRT_Executable_DeserializeAndLoad_Args* args) {
  const char* whole = args->serialized_executable;
  size_t size = args->serialized_executable_size, tag_size = strlen(setup.cache_tag) + 1;
  size_t manifest_size = 0, head_size = tag_size + sizeof manifest_size;
  Manifest* manifest = NULL;
  if (size >= head_size && !memcmp(whole, setup.cache_tag, tag_size)) {
    memcpy(&manifest_size, whole + tag_size, sizeof manifest_size);
    if (manifest_size <= size - head_size) manifest = manifest_parse(whole + head_size, manifest_size);
  }
  if (!manifest) {
    return make_error(PJRT_Error_Code_FAILED_PRECONDITION,
                      "xla-ext: this cached executable was made under other settings or another "
                      "version, so the program is compiled again");
  }
  PJRT_Executable_DeserializeAndLoad_Args load;
  copy_padded(&load, PJRT_Executable_DeserializeAndLoad_Args_STRUCT_SIZE, args);
  load.serialized_executable += head_size + manifest_size;
  load.serialized_executable_size -= head_size + manifest_size;
  PJRT_Error* error = real.PJRT_Executable_DeserializeAndLoad(&load);
  if (!error) return track_loaded(args->loaded_executable = load.loaded_executable, manifest);
  manifest_release(manifest);
  return error;
}
