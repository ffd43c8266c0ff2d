// A thread-safe hash table from handles to entries, which its users allocate and free.
#include "interposer.h"

static Entry** bucket_of(Entry** buckets, size_t count, const void* handle) {
  return &buckets[((uintptr_t)handle * 0x9E3779B97F4A7C15u >> 32) % count];
}

static void push(Entry** buckets, size_t count, Entry* entry) {
  Entry** bucket = bucket_of(buckets, count, entry->handle);
  entry->next = *bucket;
  *bucket = entry;
}

// If memory is short the table stays as it is, and only gets slower.
static void grow(Table* table) {
  size_t count = table->bucket_count * 2 + 64;
  Entry** buckets = calloc(count, sizeof *buckets);
  if (!buckets) return;
  for (size_t i = 0; i < table->bucket_count; i++) {
    for (Entry *entry = table->buckets[i], *next; entry; entry = next) {
      next = entry->next;
      push(buckets, count, entry);
    }
  }
  free(table->buckets);
  table->buckets = buckets;
  table->bucket_count = count;
}

bool table_add(Table* table, Entry* entry) {
  pthread_mutex_lock(&table->lock);
  if (table->size >= table->bucket_count) grow(table);
  bool has_room = table->bucket_count > 0;
  if (has_room) {
    push(table->buckets, table->bucket_count, entry);
    table->size++;
  }
  pthread_mutex_unlock(&table->lock);
  return has_room;
}

static Entry* look_up(Table* table, const void* handle, bool remove) {
  Entry* found = NULL;
  pthread_mutex_lock(&table->lock);
  if (table->size) {
    Entry** link = bucket_of(table->buckets, table->bucket_count, handle);
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    found = *link;
    if (found && remove) {
      *link = found->next;
      table->size--;
    }
  }
  pthread_mutex_unlock(&table->lock);
  return found;
}

Entry* table_find(Table* table, const void* handle) { return look_up(table, handle, false); }

Entry* table_take(Table* table, const void* handle) { return look_up(table, handle, true); }

void table_visit(Table* table, void (*visit)(Entry* entry, void* state), void* state) {
  pthread_mutex_lock(&table->lock);
  for (size_t i = 0; i < table->bucket_count; i++) {
    for (Entry* entry = table->buckets[i]; entry; entry = entry->next) visit(entry, state);
  }
  pthread_mutex_unlock(&table->lock);
}
