// A program has a variant for each set of ranges that its integer arguments have needed. A launch
// takes the first that accepts its values, and has one compiled if none does.
#include "interposer.h"

static bool is_within(Span inner, Span outer) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

static bool accepts(const Variant* variant, const Execution* launch) {
  const Manifest* manifest = variant->manifest;
  for (size_t i = 0; i < manifest->counts.accepted_count; i++) {
    Accepted accepted = manifest->accepted[i];
    for (size_t device = 0; device < launch->num_devices; device++) {
      if ((size_t)accepted.argument >= launch->num_args) continue;  // the backend refuses that
      WideBuffer* wide = wide_buffer(launch->argument_lists[device][accepted.argument]);
      if (wide && !is_within(span_of(wide), accepted.span)) return false;
    }
  }
  return !manifest->is_unusable;
}

// The values of each argument, over all devices.
static void find_spans(const Execution* launch, Span* spans) {
  for (size_t i = 0; i < launch->num_args; i++) {
    for (size_t device = 0; device < launch->num_devices; device++) {
      WideBuffer* wide = wide_buffer(launch->argument_lists[device][i]);
      Span span = wide ? span_of(wide) : (Span){0};
      if (!device || span.low < spans[i].low) spans[i].low = span.low;
      if (!device || span.high > spans[i].high) spans[i].high = span.high;
    }
  }
}

static PJRT_Error* add_variant(Program* program, Variant* last, const Execution* launch) {
  Span* spans = calloc(launch->num_args + 1, sizeof *spans);
  Variant* variant = calloc(1, sizeof *variant);
  PJRT_Error* error = spans && variant ? NULL : out_of_memory();
  // Only a launch on all devices has shardings to keep.
  PJRT_Program first = {0};
  if (!error && !launch->execute_device) error = read_variant(&program->first, &first);
  if (!error) {
    find_spans(launch, spans);
    Request request = {WIDEN,
                       {last->manifest->source,
                        {(char*)spans, launch->num_args * sizeof *spans},
                        {(char*)first.format, first.format_size},
                        {first.code, first.code_size}}};
    error = compile_variant(ask_helper, &request, program->format, variant);
  }
  if (error) {
    free(variant);
  } else {
    allow_unloading(variant);
    last->next = variant;
  }
  free(first.code);
  free(spans);
  return error;
}

PJRT_Error* choose_variant(const Execution* launch, Variant** chosen) {
  Program* program = program_of(launch->executable);
  Variant* variant = &program->first;
  for (bool is_new = false; !accepts(variant, launch); variant = variant->next) {
    if (is_new) {
      return make_error(PJRT_Error_Code_INTERNAL,
                        "xla-ext: a program refuses the values that it was compiled for, which is "
                        "a fault in xla-ext");
    }
    if (variant->next) continue;
    pthread_mutex_lock(&program->compiling);
    is_new = !variant->next;
    PJRT_Error* error = is_new ? add_variant(program, variant, launch) : NULL;
    pthread_mutex_unlock(&program->compiling);
    if (error) return error;
  }
  *chosen = variant;
  return NULL;
}
