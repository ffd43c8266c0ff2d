// Launches a rewritten program: adds the arguments and takes the outputs that its caller does not
// know of. This runs on threads that others wait for, so it never takes the GIL, and
// waits for an earlier program only to see whether that one's output fits.
#include "interposer.h"

static PJRT_Error* list_arguments(const Manifest* manifest, PJRT_Buffer* const* given, size_t count,
                                  PJRT_Buffer** all) {
  size_t split = 0;
  for (size_t i = 0; i < count; i++) {
    WideBuffer* wide = wide_buffer(all[i] = given[i]);
    if (!wide) continue;
    wide->is_used = true;
    if (split == manifest->split_argument_count || (size_t)manifest->split_arguments[split] != i) {
      continue;
    }
    PJRT_Error* error = second_buffer(given[i], wide, &all[count + split++]);
    if (error) return error;
  }
  if (split == manifest->split_argument_count) return NULL;
  return make_error(PJRT_Error_Code_INVALID_ARGUMENT,
                    "xla-ext: argument %d of this program must have a 64-bit type",
                    manifest->split_arguments[split]);
}

// Hands one device's outputs to the caller. Those that are taken become NULL in `all`.
static PJRT_Error* hand_over(const Manifest* manifest, CheckResults* results, PJRT_Buffer** all,
                             PJRT_Buffer** wanted) {
  for (size_t i = 0; i < manifest->output_count; i++) {
    Output output = manifest->outputs[i];
    wanted[i] = all[i];
    if (output.wide_type == NONE) continue;
    WideBuffer facts = {.type = output.wide_type, .span = output.span, .check = output.check};
    if (output.check != NONE) facts.results = results_retain(results);
    if (output.second != NONE) {
      facts.second = all[output.second];
      all[output.second] = NULL;
    }
    PJRT_Error* error = track_buffer(all[i], facts);
    if (error) return error;
  }
  return NULL;
}

static PJRT_Error* take_outputs(PJRT_LoadedExecutable_Execute_Args* args, Manifest* manifest,
                                PJRT_Buffer** const* all) {
  size_t count = manifest->real_output_count;
  PJRT_Error* error = NULL;
  for (size_t device = 0; device < args->num_devices && !error; device++) {
    CheckResults* results = NULL;
    if (manifest->check_count) {
      error = results_watch(manifest, all[device][count - 1], args->execute_device, &results);
      all[device][count - 1] = NULL;
    }
    if (!error) error = hand_over(manifest, results, all[device], args->output_lists[device]);
    results_release(results);
  }
  for (size_t device = 0; error && device < args->num_devices; device++) {
    for (size_t i = 0; i < count; i++) drop_buffer(all[device][i]);
    if (args->device_complete_events) destroy_event(args->device_complete_events[device]);
  }
  return error;
}

PJRT_Error* loaded_execute(PJRT_LoadedExecutable_Execute_Args* args) {
  results_on_launch(args->execute_device);
  const Variant* variant;
  PJRT_Error* error = choose_variant(args, &variant);
  if (error) return error;
  Manifest* manifest = variant->manifest;

  // Newer plugins reject the shorter options of torch_xla's older PJRT.
  PJRT_ExecuteOptions options;
  copy_padded(&options, PJRT_ExecuteOptions_STRUCT_SIZE, args->options);
  PJRT_LoadedExecutable_Execute_Args launch;
  copy_padded(&launch, PJRT_LoadedExecutable_Execute_Args_STRUCT_SIZE, args);
  launch.executable = variant->executable;
  launch.options = &options;
  launch.num_args += manifest->split_argument_count;

  size_t per_device = launch.num_args + manifest->real_output_count;
  PJRT_Buffer** buffers = calloc(args->num_devices * per_device + 1, sizeof *buffers);
  if (!buffers) return out_of_memory();
  PJRT_Buffer* const* arguments[args->num_devices + 1];
  PJRT_Buffer** outputs[args->num_devices + 1];
  for (size_t device = 0; device < args->num_devices && !error; device++) {
    PJRT_Buffer** list = buffers + device * per_device;
    arguments[device] = list;
    outputs[device] = list + launch.num_args;
    error = list_arguments(manifest, args->argument_lists[device], args->num_args, list);
  }
  launch.argument_lists = arguments;
  launch.output_lists = outputs;
  if (!error) error = real.PJRT_LoadedExecutable_Execute(&launch);
  if (!error) error = take_outputs(args, manifest, outputs);
  free(buffers);
  return error;
}
