// XLA's CPU plugin maps three regions for each kernel, and crashes when Linux refuses one more.
// So the executables that have gone unused the longest are kept as bytes until they are needed.
#include <stdio.h>

#include "interposer.h"

// Counting the mappings takes far longer than unloading one executable.
enum { UNLOADED_BETWEEN_COUNTS = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Variant loaded = {.newer = &loaded, .older = &loaded};  // a ring, in the order of use

static size_t count_mappings(void) {
  FILE* maps = fopen("/proc/self/maps", "re");
  if (!maps) return 0;
  size_t count = 0;
  for (int c; (c = getc_unlocked(maps)) != EOF;) count += c == '\n';
  fclose(maps);
  return count;
}

bool are_mappings_many(void) {
  return setup.many_mappings && count_mappings() > setup.many_mappings;
}

static void leave_ring(Variant* variant) {
  if (!variant->newer) return;
  variant->newer->older = variant->older;
  variant->older->newer = variant->newer;
  variant->newer = variant->older = NULL;
}

static void join_ring(Variant* variant) {
  variant->older = loaded.older;
  variant->newer = &loaded;
  variant->older->newer = loaded.older = variant;
}

static void unload_oldest(void) {
  Variant* variant = loaded.newer;
  leave_ring(variant);
  if (!variant->serialized.data) variant->serialized = serialized_copy(variant->executable);
  if (!variant->serialized.data) return;
  discard(CALL(PJRT_LoadedExecutable_Destroy, .executable = variant->executable));
  variant->executable = NULL;
}

// Needs the lock. A variant that is in use is not in the ring.
static void unload_some(void) {
  while (loaded.newer != &loaded && count_mappings() > setup.most_mappings) {
    for (int n = 0; n < UNLOADED_BETWEEN_COUNTS && loaded.newer != &loaded; n++) unload_oldest();
  }
}

void make_room(void) {
  pthread_mutex_lock(&lock);
  unload_some();
  pthread_mutex_unlock(&lock);
}

void allow_unloading(Variant* variant) {
  if (!setup.most_mappings) return;
  pthread_mutex_lock(&lock);
  variant->may_be_unloaded = true;
  join_ring(variant);
  pthread_mutex_unlock(&lock);
}

PJRT_Error* variant_hold(Variant* variant) {
  if (!variant->may_be_unloaded) return NULL;
  pthread_mutex_lock(&lock);
  leave_ring(variant);
  if (!variant->executable) {
    unload_some();
    variant->executable = load_cached(&variant->serialized);
  }
  bool is_loaded = variant->executable;
  variant->users += is_loaded;
  pthread_mutex_unlock(&lock);
  if (is_loaded) return NULL;
  return make_error(PJRT_Error_Code_INTERNAL,
                    "xla-ext: the plugin cannot load a program that it has serialized. Raise "
                    "vm.max_map_count, so that none has to be unloaded.");
}

void variant_let_go(Variant* variant) {
  if (!variant->may_be_unloaded) return;
  pthread_mutex_lock(&lock);
  if (!--variant->users) join_ring(variant);
  pthread_mutex_unlock(&lock);
}

void variant_destroy(Variant* variant) {
  pthread_mutex_lock(&lock);
  leave_ring(variant);
  pthread_mutex_unlock(&lock);
  if (variant->executable) {
    discard(CALL(PJRT_LoadedExecutable_Destroy, .executable = variant->executable));
  }
  free(variant->serialized.data);
}
