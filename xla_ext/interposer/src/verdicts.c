// The results of checks are copied to the host in batches, without waiting, and later launches
// collect those that have arrived. A read waits for the rest, and reports a failure.
// Only reads fail: an error from a launch would destroy every tensor that the program computes.
#include "interposer.h"

// A copy for each launch would wake the backend's transfer threads each time.
enum { LAUNCHES_IN_A_BATCH = 64 };
// As in collect_checks.py. Any other value but 0 is junk, from a run that only compiles.
enum { FAILED = 0xB50000 };

struct Verdict {
  atomic_int references;
  atomic_bool is_requested, is_known;
  pthread_mutex_t requesting, waiting;
  Manifest* manifest;
  PJRT_Buffer* status;
  PJRT_Event* computed;
  PJRT_Event* copied;  // NULL until it is requested, and if that failed
  Verdict* next;
  uint64_t number;
  // An output that has its excess is right until a program reads it without.
  atomic_bool* is_harmless;
  int32_t results[];
};

// The launches on one device, or under SPMD those on all devices, in order.
typedef struct Queue {
  PJRT_Device* device;
  Verdict *first, *last, *first_unrequested;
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

static bool has_failed(const Verdict* verdict, size_t check) {
  return verdict->results[check] == FAILED;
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

static void request_copy(Verdict* verdict) {
  pthread_mutex_lock(&verdict->requesting);
  if (!verdict->is_requested) {
    PJRT_Buffer_ToHostBuffer_Args copy =
        ARGS(PJRT_Buffer_ToHostBuffer, .src = verdict->status, .dst = verdict->results,
             .dst_size = verdict->manifest->check_count * sizeof(int32_t));
    PJRT_Error* error = real.PJRT_Buffer_ToHostBuffer(&copy);
    if (!error) verdict->copied = copy.event;
    discard(error);
    verdict->is_requested = true;
  }
  pthread_mutex_unlock(&verdict->requesting);
}

// Needs the lock.
static void pass_unrequested(Queue* queue) {
  queue->first_unrequested = queue->first_unrequested->next;
  queue->unrequested_count--;
}

static void request_copies(Queue* queue) {
  for (;;) {
    pthread_mutex_lock(&lock);
    Verdict* verdict = verdict_retain(queue->first_unrequested);
    if (verdict) pass_unrequested(queue);
    pthread_mutex_unlock(&lock);
    if (!verdict) return;
    request_copy(verdict);
    verdict_release(verdict);
  }
}

static void wait_for(Verdict* verdict) {
  request_copy(verdict);
  pthread_mutex_lock(&verdict->waiting);
  if (!verdict->is_known) {
    PJRT_Error* error = verdict->copied ? CALL(PJRT_Event_Await, .event = verdict->copied) : NULL;
    bool is_lost = error || !verdict->copied;
    verdict->is_known = true;
    if (is_lost) announce("a program failed on the device, so its checks could not be read");
    for (size_t i = 0; !is_lost && i < verdict->manifest->check_count; i++) {
      if (has_failed(verdict, i) && !verdict->is_harmless[i]) {
        announce(verdict->manifest->messages[i]);
      }
    }
    discard(error);
    destroy_buffer(verdict->status);
  }
  pthread_mutex_unlock(&verdict->waiting);
}

static bool has_happened(PJRT_Event* event) {
  PJRT_Event_IsReady_Args query = ARGS(PJRT_Event_IsReady, .event = event);
  discard(real.PJRT_Event_IsReady(&query));
  return query.is_ready;
}

typedef enum { IF_COPIED, IF_COMPUTED, ALWAYS } Patience;

static bool is_worth_waiting_for(Verdict* verdict, Patience patience) {
  if (patience == IF_COMPUTED) return has_happened(verdict->computed);
  return patience == ALWAYS ||
         (verdict->is_requested && (!verdict->copied || has_happened(verdict->copied)));
}

static void collect(Queue* queue, Patience patience) {
  // Launches that other threads add meanwhile are not ours to wait for.
  for (uint64_t newest = launches;;) {
    pthread_mutex_lock(&lock);
    Verdict* verdict = queue->first;
    verdict = verdict && verdict->number <= newest ? verdict_retain(verdict) : NULL;
    pthread_mutex_unlock(&lock);
    if (!verdict) return;
    bool is_due = is_worth_waiting_for(verdict, patience);
    if (is_due) wait_for(verdict);
    pthread_mutex_lock(&lock);
    bool is_removed = is_due && queue->first == verdict;
    if (is_removed && queue->first_unrequested == verdict) pass_unrequested(queue);
    if (is_removed && !(queue->first = verdict->next)) queue->last = NULL;
    pthread_mutex_unlock(&lock);
    if (is_removed) verdict_release(verdict);
    verdict_release(verdict);
    if (!is_due) return;
  }
}

PJRT_Error* verdict_watch(Manifest* manifest, PJRT_Buffer* status, PJRT_Device* device,
                          Verdict** watched) {
  Queue* queue = open_queue(device);
  size_t size = sizeof(Verdict) + manifest->check_count * (sizeof(int32_t) + sizeof(atomic_bool));
  Verdict* verdict = queue ? calloc(1, size) : NULL;
  PJRT_Error* error = verdict ? NULL : out_of_memory();
  if (verdict) {
    atomic_init(&verdict->references, 1);
    pthread_mutex_init(&verdict->requesting, NULL);
    pthread_mutex_init(&verdict->waiting, NULL);
    verdict->manifest = manifest_retain(manifest);
    verdict->status = status;
    verdict->is_harmless = (atomic_bool*)&verdict->results[manifest->check_count];
    for (size_t i = 0; i < manifest->output_count; i++) {
      Output output = manifest->outputs[i];
      if (output.check != NONE) verdict->is_harmless[output.check] = output.excess != NONE;
    }
    PJRT_Buffer_ReadyEvent_Args ready = ARGS(PJRT_Buffer_ReadyEvent, .buffer = status);
    error = real.PJRT_Buffer_ReadyEvent(&ready);
    verdict->computed = ready.event;
  }
  if (error) {
    verdict_release(verdict);
    destroy_buffer(status);
    return error;
  }
  pthread_mutex_lock(&lock);
  verdict->number = ++launches;
  *(queue->last ? &queue->last->next : &queue->first) = verdict_retain(verdict);
  queue->last = verdict;
  if (!queue->unrequested_count++) queue->first_unrequested = verdict;
  bool is_batch_full = queue->unrequested_count >= LAUNCHES_IN_A_BATCH;
  pthread_mutex_unlock(&lock);
  if (is_batch_full) request_copies(queue);
  *watched = verdict;
  return NULL;
}

Verdict* verdict_retain(Verdict* verdict) {
  if (verdict) atomic_fetch_add(&verdict->references, 1);
  return verdict;
}

void verdict_release(Verdict* verdict) {
  if (!verdict || atomic_fetch_sub(&verdict->references, 1) > 1) return;
  destroy_event(verdict->computed);
  destroy_event(verdict->copied);
  manifest_release(verdict->manifest);
  pthread_mutex_destroy(&verdict->requesting);
  pthread_mutex_destroy(&verdict->waiting);
  free(verdict);
}

void verdicts_on_launch(PJRT_Device* device) {
  Queue* queue = open_queue(device);
  if (queue) collect(queue, IF_COPIED);
}

// A program takes a checked output for its 32-bit value. If the verdict is not known yet, it will
// be announced when it is.
void verdicts_on_use(Verdict* verdict, int check) {
  verdict->is_harmless[check] = false;
  if (verdict->is_known && has_failed(verdict, check)) announce(verdict->manifest->messages[check]);
}

PJRT_Error* verdicts_on_read(PJRT_Buffer* buffer, Verdict* own, int check) {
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
  if (own) wait_for(own);
  pthread_mutex_lock(&lock);
  error = home->failure;
  home->failure = NULL;
  pthread_mutex_unlock(&lock);
  if (!error && own && has_failed(own, check)) return failure_of(own->manifest->messages[check]);
  return error;
}
