// Compiles the program that Python gives for each one, and describes it as the original.
#include <signal.h>

#include "interposer.h"

typedef struct {
  Entry entry;  // keyed by a PJRT_LoadedExecutable or a PJRT_Executable
  Manifest* manifest;
  Bytes description;
  PJRT_Buffer_Type* output_types;
} Program;

static Table programs = {.lock = PTHREAD_MUTEX_INITIALIZER};

static Program* program_of(const void* executable) {
  return (Program*)table_find(&programs, executable);
}

Manifest* manifest_of(const void* executable) { return program_of(executable)->manifest; }

static bool track(const void* executable, Manifest* manifest) {
  Program* program = malloc(sizeof *program);
  if (program) {
    *program = (Program){.entry.handle = executable, .manifest = manifest};
    if (table_add(&programs, &program->entry)) return true;
  }
  manifest_release(manifest);
  free(program);
  return false;
}

static void forget(const void* executable) {
  Program* program = (Program*)table_take(&programs, executable);
  if (!program) return;
  manifest_release(program->manifest);
  free(program->description.data);
  free(program->output_types);
  free(program);
}

static PJRT_Error* track_loaded(PJRT_LoadedExecutable* executable, Manifest* manifest) {
  if (track(executable, manifest)) return NULL;
  discard(CALL(PJRT_LoadedExecutable_Destroy, .executable = executable));
  return out_of_memory();
}

static PJRT_Error* error_in(const Answer* answer) {
  if (answer->code.data && !answer->error.data) return NULL;
  return make_error(PJRT_Error_Code_INVALID_ARGUMENT, "xla-ext: %s",
                    answer->error.data ? answer->error.data : "the passes were interrupted");
}

static void close_answer(Answer* answer) {
  free(answer->code.data);
  free(answer->manifest.data);
  free(answer->error.data);
  free(answer->cached.data);
  free(answer->cache_entry.data);
  if (answer->interrupted) raise(SIGINT);
}

static PJRT_Error* compile_answer(PJRT_Client_Compile_Args* args, Answer* answer) {
  Manifest* manifest = manifest_parse(answer->manifest.data, answer->manifest.size);
  if (!manifest) return out_of_memory();
  if (load_cached(args, &answer->cached)) return track_loaded(args->executable, manifest);
  const PJRT_Program* original = args->program;
  PJRT_Program rewritten;
  copy_padded(&rewritten, PJRT_Program_STRUCT_SIZE, original);
  rewritten.code = answer->code.data;
  rewritten.code_size = answer->code.size;
  args->program = &rewritten;
  PJRT_Error* error = real.PJRT_Client_Compile(args);
  args->program = original;
  if (error) {
    manifest_release(manifest);
    return error;
  }
  store_cached(args->executable, answer);
  return track_loaded(args->executable, manifest);
}

PJRT_Error* client_compile(PJRT_Client_Compile_Args* args) {
  Answer answer = {0};
  Bytes options = {(char*)args->compile_options, args->compile_options_size};
  hold_interrupt(&answer);
  setup.rewrite(args->program, &options, &answer);
  PJRT_Error* error = error_in(&answer);
  if (!error) error = compile_answer(args, &answer);
  close_answer(&answer);
  return error;
}

PJRT_Error* loaded_destroy(PJRT_LoadedExecutable_Destroy_Args* args) {
  forget(args->executable);
  return real.PJRT_LoadedExecutable_Destroy(args);
}

PJRT_Error* executable_destroy(PJRT_Executable_Destroy_Args* args) {
  forget(args->executable);
  return real.PJRT_Executable_Destroy(args);
}

PJRT_Error* loaded_get_executable(PJRT_LoadedExecutable_GetExecutable_Args* args) {
  PJRT_Error* error = real.PJRT_LoadedExecutable_GetExecutable(args);
  if (error) return error;
  if (track(args->executable, manifest_retain(manifest_of(args->loaded_executable)))) return NULL;
  discard(CALL(PJRT_Executable_Destroy, .executable = args->executable));
  return out_of_memory();
}

static PJRT_Error* describe(PJRT_Executable* executable, Program* program) {
  PJRT_Program optimized = {.struct_size = PJRT_Program_STRUCT_SIZE};
  PJRT_Executable_OptimizedProgram_Args query =
      ARGS(PJRT_Executable_OptimizedProgram, .executable = executable, .program = &optimized);
  PJRT_Error* error = real.PJRT_Executable_OptimizedProgram(&query);  // gives the size
  if (error) return error;
  char* code = optimized.code = malloc(optimized.code_size + 1);
  error = code ? real.PJRT_Executable_OptimizedProgram(&query) : out_of_memory();
  if (!error) {
    Answer answer = {0};
    hold_interrupt(&answer);
    setup.describe(&optimized, &program->manifest->source, &answer);
    if (!(error = error_in(&answer))) {
      program->description = answer.code;
      answer.code.data = NULL;
    }
    close_answer(&answer);
  }
  free(code);
  return error;
}

// torch_xla takes the types and shardings of a program's outputs from this.
PJRT_Error* executable_optimized_program(PJRT_Executable_OptimizedProgram_Args* args) {
  static const char format[] = "hlo_with_config";
  Program* program = program_of(args->executable);
  PJRT_Error* error = program->description.data ? NULL : describe(args->executable, program);
  if (error) return error;
  PJRT_Program* out = args->program;
  if (out->code && out->code_size < program->description.size) {
    return make_error(PJRT_Error_Code_INVALID_ARGUMENT, "xla-ext: the program needs %zu bytes",
                      program->description.size);
  }
  if (out->code) memcpy(out->code, program->description.data, program->description.size);
  out->code_size = program->description.size;
  out->format = format;
  out->format_size = sizeof format - 1;
  return NULL;
}

PJRT_Error* executable_num_outputs(PJRT_Executable_NumOutputs_Args* args) {
  args->num_outputs = manifest_of(args->executable)->output_count;
  return NULL;
}

PJRT_Error* executable_output_types(PJRT_Executable_OutputElementTypes_Args* args) {
  Program* program = program_of(args->executable);
  const Manifest* manifest = program->manifest;
  if (!program->output_types) {
    PJRT_Error* error = real.PJRT_Executable_OutputElementTypes(args);
    if (error) return error;
    PJRT_Buffer_Type* types = calloc(manifest->output_count + 1, sizeof *types);
    if (!types) return out_of_memory();
    for (size_t i = 0; i < manifest->output_count && i < args->num_output_types; i++) {
      int32_t wide_type = manifest->outputs[i].wide_type;
      types[i] = wide_type == NONE ? args->output_types[i] : (PJRT_Buffer_Type)wide_type;
    }
    program->output_types = types;
  }
  args->output_types = program->output_types;
  args->num_output_types = manifest->output_count;
  return NULL;
}

// Our outputs come last, so a smaller count hides them.

PJRT_Error* executable_output_dimensions(PJRT_Executable_OutputDimensions_Args* args) {
  PJRT_Error* error = real.PJRT_Executable_OutputDimensions(args);
  args->num_outputs = manifest_of(args->executable)->output_count;
  return error;
}

PJRT_Error* executable_output_memory_kinds(PJRT_Executable_OutputMemoryKinds_Args* args) {
  PJRT_Error* error = real.PJRT_Executable_OutputMemoryKinds(args);
  size_t count = manifest_of(args->executable)->output_count;
  if (!error && args->num_outputs > count) args->num_outputs = count;
  return error;
}
