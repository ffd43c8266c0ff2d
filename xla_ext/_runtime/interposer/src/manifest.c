// Reads what manifest.py writes. It is validated, because its numbers become array indices.
#include "interposer.h"

typedef struct {
  uint32_t accepted_count, split_argument_count, output_count, real_output_count, check_count;
  uint32_t private_size;
} Counts;

static bool is_none_or_below(int32_t value, size_t limit) {
  return value == NONE || (value >= 0 && (size_t)value < limit);
}

static bool read_body(Manifest* manifest) {
  const char* end = manifest->source.data + manifest->source.size;
  manifest->accepted = (const Accepted*)(manifest->source.data + sizeof(Counts));
  manifest->outputs = (const Output*)(manifest->accepted + manifest->accepted_count);
  manifest->split_arguments = (const int32_t*)(manifest->outputs + manifest->output_count);
  size_t seconds = 0;
  for (size_t i = 0; i < manifest->output_count; i++) {
    Output output = manifest->outputs[i];
    if (!is_none_or_below(output.check, manifest->check_count)) return false;
    if (output.second == NONE) continue;
    if ((size_t)output.second != manifest->output_count + seconds++) return false;
  }
  const char* text = (const char*)(manifest->split_arguments + manifest->split_argument_count);
  for (size_t i = 0; i < manifest->check_count; i++) {
    manifest->messages[i] = text;
    text = memchr(text, '\0', end - text);
    if (!text++) return false;
  }
  // An output that does not fit has its second buffer, so that is no failure.
  for (size_t i = 0; i < manifest->output_count; i++) {
    if (manifest->outputs[i].check != NONE) manifest->messages[manifest->outputs[i].check] = NULL;
  }
  size_t extras = seconds + (manifest->check_count > 0);
  return manifest->real_output_count == manifest->output_count + extras;
}

Manifest* manifest_parse(const char* data, size_t size) {
  Counts counts;
  if (!data || size < sizeof counts) return NULL;
  memcpy(&counts, data, sizeof counts);
  size_t least_size = sizeof counts + counts.accepted_count * sizeof(Accepted) +
                      counts.output_count * sizeof(Output) +
                      counts.split_argument_count * sizeof(int32_t) + counts.check_count;
  if (size < least_size) return NULL;
  size_t head_size = sizeof(Manifest) + counts.check_count * sizeof(char*);
  Manifest* manifest = calloc(1, head_size + size);
  if (!manifest) return NULL;
  atomic_init(&manifest->references, 1);
  manifest->source = (Bytes){memcpy((char*)manifest + head_size, data, size), size};
  manifest->accepted_count = counts.accepted_count;
  manifest->split_argument_count = counts.split_argument_count;
  manifest->output_count = counts.output_count;
  manifest->real_output_count = counts.real_output_count;
  manifest->check_count = counts.check_count;
  if (read_body(manifest)) return manifest;
  free(manifest);
  return NULL;
}

Manifest* manifest_retain(Manifest* manifest) {
  atomic_fetch_add(&manifest->references, 1);
  return manifest;
}

void manifest_release(Manifest* manifest) {
  if (atomic_fetch_sub(&manifest->references, 1) == 1) free(manifest);
}
