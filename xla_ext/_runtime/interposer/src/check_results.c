// The results of checks are copied to the host in batches, without waiting, and later launches
// collect those that have arrived. A read waits for the rest, and reports a failure.
// Only reads fail: an error from a launch would destroy every tensor that the program computes.
#include "interposer.h"

// A copy for each launch would wake the backend's transfer threads each time.
enum { LAUNCHES_IN_A_BATCH = 64 };
// As in collect_checks.py. Any other value but 0 is junk, from a run that only compiles.
enum { FAILED = 0xB50000 };

struct CheckResults {
  atomic_int references;
  atomic_bool is_requested;
  bool is_known;
  pthread_mutex_t requesting, waiting;
  Manifest* manifest;
  PJRT_Buffer* status;
  PJRT_Event* computed;
  PJRT_Event* copied;  // NULL until it is requested, and if that failed
  CheckResults* next;
  uint64_t number;
  int32_t values[];
};

// The launches on one device, or under SPMD those on all devices, in order.
typedef struct Queue {
  PJRT_Device* device;
  CheckResults *first, *last, *first_unrequested;
  size_t unrequested_count;
  PJRT_Error* failure;  // the earliest one that no read on this device has reported yet
  struct Queue* next;
} Queue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(Queue*) queues;  // only ever grows, at its head
static _Atomic uint64_t launches;

static Queue* find_queue(PJRT_Device* device) {
  Queue* queue = queues;
  while (queue && queue->device != device) queue = queue->next;
  return queue;
}

static Queue* open_queue(PJRT_Device* device) {
  pthread_mutex_lock(&lock);
  Queue* queue = find_queue(device);
  if (!queue && (queue = malloc(sizeof *queue))) {
    *queue = (Queue){.device = device, .next = queues};
    queues = queue;
  }
  pthread_mutex_unlock(&lock);
  return queue;
}

static bool has_failed(const CheckResults* results, size_t check) {
  return results->values[check] == FAILED;
}

static PJRT_Error* failure_of(const char* message) {
  return make_error(PJRT_Error_Code_OUT_OF_RANGE, "xla-ext: %s", message);
}

// Every device hears of it, because a collective may have spread the wrong value.
static void announce(const char* message) {
  pthread_mutex_lock(&lock);
  for (Queue* queue = queues; queue; queue = queue->next) {
    if (!queue->failure) queue->failure = failure_of(message);
  }
  pthread_mutex_unlock(&lock);
}

static void request_copy(CheckResults* results) {
  pthread_mutex_lock(&results->requesting);
  if (!results->is_requested) {
    PJRT_Buffer_ToHostBuffer_Args copy =
        ARGS(PJRT_Buffer_ToHostBuffer, .src = results->status, .dst = results->values,
             .dst_size = results->manifest->check_count * sizeof(int32_t));
    PJRT_Error* error = real.PJRT_Buffer_ToHostBuffer(&copy);
    if (!error) results->copied = copy.event;
    discard(error);
    results->is_requested = true;
  }
  pthread_mutex_unlock(&results->requesting);
}

// Needs the lock.
static void pass_unrequested(Queue* queue) {
  queue->first_unrequested = queue->first_unrequested->next;
  queue->unrequested_count--;
}

static void request_copies(Queue* queue) {
  for (;;) {
    pthread_mutex_lock(&lock);
    CheckResults* results = results_retain(queue->first_unrequested);
    if (results) pass_unrequested(queue);
    pthread_mutex_unlock(&lock);
    if (!results) return;
    request_copy(results);
    results_release(results);
  }
}

static void wait_for(CheckResults* results) {
  request_copy(results);
  pthread_mutex_lock(&results->waiting);
  if (!results->is_known) {
    PJRT_Error* error = results->copied ? CALL(PJRT_Event_Await, .event = results->copied) : NULL;
    bool is_lost = error || !results->copied;
    results->is_known = true;
    if (is_lost) announce("a program failed on the device, so its checks could not be read");
    for (size_t i = 0; !is_lost && i < results->manifest->check_count; i++) {
      const char* message = results->manifest->messages[i];
      if (message && has_failed(results, i)) announce(message);
    }
    discard(error);
    destroy_buffer(results->status);
  }
  pthread_mutex_unlock(&results->waiting);
}

static bool has_happened(PJRT_Event* event) {
  PJRT_Event_IsReady_Args query = ARGS(PJRT_Event_IsReady, .event = event);
  discard(real.PJRT_Event_IsReady(&query));
  return query.is_ready;
}

typedef enum { IF_COPIED, IF_COMPUTED, ALWAYS } Patience;

static bool is_worth_waiting_for(CheckResults* results, Patience patience) {
  if (patience == IF_COMPUTED) return has_happened(results->computed);
  return patience == ALWAYS ||
         (results->is_requested && (!results->copied || has_happened(results->copied)));
}

static void collect(Queue* queue, Patience patience) {
  // Launches that other threads add meanwhile are not ours to wait for.
  for (uint64_t newest = launches;;) {
    pthread_mutex_lock(&lock);
    CheckResults* results = queue->first;
    results = results && results->number <= newest ? results_retain(results) : NULL;
    pthread_mutex_unlock(&lock);
    if (!results) return;
    bool is_due = is_worth_waiting_for(results, patience);
    if (is_due) wait_for(results);
    pthread_mutex_lock(&lock);
    bool is_removed = is_due && queue->first == results;
    if (is_removed && queue->first_unrequested == results) pass_unrequested(queue);
    if (is_removed && !(queue->first = results->next)) queue->last = NULL;
    pthread_mutex_unlock(&lock);
    if (is_removed) results_release(results);
    results_release(results);
    if (!is_due) return;
  }
}

PJRT_Error* results_watch(Manifest* manifest, PJRT_Buffer* status, PJRT_Device* device,
                          CheckResults** watched) {
  Queue* queue = open_queue(device);
  size_t size = sizeof(CheckResults) + manifest->check_count * sizeof(int32_t);
  CheckResults* results = queue ? calloc(1, size) : NULL;
  PJRT_Error* error = results ? NULL : out_of_memory();
  if (results) {
    atomic_init(&results->references, 1);
    pthread_mutex_init(&results->requesting, NULL);
    pthread_mutex_init(&results->waiting, NULL);
    results->manifest = manifest_retain(manifest);
    results->status = status;
    PJRT_Buffer_ReadyEvent_Args ready = ARGS(PJRT_Buffer_ReadyEvent, .buffer = status);
    error = real.PJRT_Buffer_ReadyEvent(&ready);
    results->computed = ready.event;
  }
  if (error) {
    results_release(results);
    destroy_buffer(status);
    return error;
  }
  pthread_mutex_lock(&lock);
  results->number = ++launches;
  *(queue->last ? &queue->last->next : &queue->first) = results_retain(results);
  queue->last = results;
  if (!queue->unrequested_count++) queue->first_unrequested = results;
  bool is_batch_full = queue->unrequested_count >= LAUNCHES_IN_A_BATCH;
  pthread_mutex_unlock(&lock);
  if (is_batch_full) request_copies(queue);
  *watched = results;
  return NULL;
}

CheckResults* results_retain(CheckResults* results) {
  if (results) atomic_fetch_add(&results->references, 1);
  return results;
}

void results_release(CheckResults* results) {
  if (!results || atomic_fetch_sub(&results->references, 1) > 1) return;
  destroy_event(results->computed);
  destroy_event(results->copied);
  manifest_release(results->manifest);
  pthread_mutex_destroy(&results->requesting);
  pthread_mutex_destroy(&results->waiting);
  free(results);
}

void results_on_launch(PJRT_Device* device) {
  Queue* queue = open_queue(device);
  if (queue) collect(queue, IF_COPIED);
}

bool results_passed(CheckResults* results, int check) {
  wait_for(results);
  return !has_failed(results, check);
}

PJRT_Error* results_on_read(PJRT_Buffer* buffer) {
  PJRT_Buffer_Device_Args owner = ARGS(PJRT_Buffer_Device, .buffer = buffer);
  PJRT_Error* error = real.PJRT_Buffer_Device(&owner);
  if (error) return error;
  Queue* home = find_queue(NULL);
  if (!home && !(home = open_queue(owner.device))) return out_of_memory();
  request_copies(home);
  // Another device's unfinished program may be waiting, in a collective, for this very thread.
  for (Queue* queue = queues; queue; queue = queue->next) {
    collect(queue, queue == home ? ALWAYS : IF_COMPUTED);
  }
  pthread_mutex_lock(&lock);
  error = home->failure;
  home->failure = NULL;
  pthread_mutex_unlock(&lock);
  return error;
}
