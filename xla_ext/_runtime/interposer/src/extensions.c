// Copies the wrapped plugin's chain of extensions, without those that would go past us.
#include "interposer.h"

// The header that we build with does not declare the layouts extension.
typedef struct {
  size_t struct_size;
  PJRT_Extension_Base* extension_start;
  PJRT_Executable* executable;
  size_t count;
  void** layouts;
} LayoutsArgs;

typedef struct {
  PJRT_Extension_Base base;
  void (*not_of_executables[5])(void);
  PJRT_Error* (*of_outputs)(LayoutsArgs* args);
  PJRT_Error* (*of_parameters)(LayoutsArgs* args);
} Layouts;

static Layouts real_layouts;

// Our outputs and arguments come last, so a smaller count hides them.
static PJRT_Error* at_most(size_t count, PJRT_Error* error, LayoutsArgs* args) {
  if (!error && args->count > count) args->count = count;
  return error;
}

static PJRT_Error* output_layouts(LayoutsArgs* args) {
  Counts counts = program_of(args->executable)->first.manifest->counts;
  return at_most(counts.output_count, real_layouts.of_outputs(args), args);
}

static PJRT_Error* parameter_layouts(LayoutsArgs* args) {
  Counts counts = program_of(args->executable)->first.manifest->counts;
  return at_most(counts.argument_count, real_layouts.of_parameters(args), args);
}

static bool is_harmless(PJRT_Extension_Type type) {
  return type <= PJRT_Extension_Type_HostAllocator && type != PJRT_Extension_Type_RawBuffer &&
         type != PJRT_Extension_Type_PhaseCompile && type != PJRT_Extension_Type_CrossHostTransfers;
}

PJRT_Extension_Base* wrap_extensions(const PJRT_Extension_Base* given) {
  while (given && !is_harmless(given->type)) given = given->next;
  // A caller may read entries that are newer than the plugin, and must find them empty.
  PJRT_Extension_Base* copy = given ? calloc(1, given->struct_size + sizeof(Layouts)) : NULL;
  if (!copy) return NULL;
  memcpy(copy, given, given->struct_size);
  copy->next = wrap_extensions(given->next);
  if (copy->type == PJRT_Extension_Type_Layouts) {
    Layouts* layouts = (Layouts*)copy;
    real_layouts = *layouts;
    if (layouts->of_outputs) layouts->of_outputs = output_layouts;
    if (layouts->of_parameters) layouts->of_parameters = parameter_layouts;
  }
  return copy;
}
