// Narrows host data on its way to the device, and widens it on its way back.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "interposer.h"

PJRT_Buffer_Type narrow_type(PJRT_Buffer_Type type) {
  switch (type) {
    case PJRT_Buffer_Type_S64: return PJRT_Buffer_Type_S32;
    case PJRT_Buffer_Type_U64: return PJRT_Buffer_Type_U32;
    case PJRT_Buffer_Type_F64: return PJRT_Buffer_Type_F32;
    case PJRT_Buffer_Type_C128: return PJRT_Buffer_Type_C64;
    default: return type;
  }
}

size_t narrow_size(PJRT_Buffer_Type wide_type) {
  return wide_type == PJRT_Buffer_Type_C128 ? 8 : 4;
}

static void notice_once(Notice notice) {
  static atomic_int given;
  if (!(atomic_fetch_or(&given, notice) & notice)) setup.defer(setup.notice, (void*)notice);
}

static uint64_t load(const char* from) {
  uint64_t value;
  memcpy(&value, from, sizeof value);
  return value;
}

// Adding `bias` moves the values that fit to 0..2^32-1. The loop has no branch, so it vectorises.
static inline uint64_t bits_beyond_32(const char* from, int64_t stride, size_t count, uint64_t bias,
                                   uint32_t* out) {
  uint64_t seen = 0;
  for (size_t i = 0; i < count; i++, from += stride) {
    seen |= load(from) + bias;
    out[i] = (uint32_t)load(from);
  }
  return seen >> 32;
}

static PJRT_Error* narrow_integers(bool is_signed, const char* from, int64_t stride, size_t count,
                                   uint32_t* out) {
  uint64_t bias = is_signed ? UINT64_C(1) << 31 : 0;
  bool fits = stride == 8 ? !bits_beyond_32(from, 8, count, bias, out)
                          : !bits_beyond_32(from, stride, count, bias, out);
  if (fits) return NULL;
  while (!((load(from) + bias) >> 32)) from += stride;
  bool is_negative = is_signed && (int64_t)load(from) < 0;
  return make_error(PJRT_Error_Code_OUT_OF_RANGE,
                    "xla-ext: the value %s%" PRIu64 " in %s tensor does not fit 32 bits, so the "
                    "tensor cannot be moved to the device. Bring its values into range on the CPU "
                    "first, or split it into two tensors; a Python scalar may be of any size.",
                    is_negative ? "-" : "", is_negative ? -load(from) : load(from),
                    is_signed ? "an int64" : "a uint64");
}

static float narrow_float(const char* from) {
  double value;
  memcpy(&value, from, sizeof value);
  // finfo's extremes mean "the largest" and "the smallest", as in the narrow_floats pass.
  if (fabs(value) == DBL_MAX) return value < 0 ? -FLT_MAX : FLT_MAX;
  if (fabs(value) == DBL_MIN) return value < 0 ? -FLT_MIN : FLT_MIN;
  float narrow = (float)value;
  if (isinf(narrow) && !isinf(value)) notice_once(NOTICE_INFINITE);
  return narrow;
}

static PJRT_Error* narrow_row(PJRT_Buffer_Type type, const char* from, int64_t stride, size_t count,
                              void* out) {
  if (type == PJRT_Buffer_Type_S64 || type == PJRT_Buffer_Type_U64) {
    return narrow_integers(type == PJRT_Buffer_Type_S64, from, stride, count, out);
  }
  for (float* next = out; count--; from += stride) {
    *next++ = narrow_float(from);
    if (type == PJRT_Buffer_Type_C128) *next++ = narrow_float(from + sizeof(double));
  }
  return NULL;
}

PJRT_Error* narrow_elements(const PJRT_Client_BufferFromHostBuffer_Args* upload, void* out) {
  size_t size = narrow_size(upload->type), count = 1;
  for (size_t axis = 0; axis < upload->num_dims; axis++) count *= upload->dims[axis];
  bool is_float = upload->type == PJRT_Buffer_Type_F64 || upload->type == PJRT_Buffer_Type_C128;
  if (is_float && upload->num_dims) notice_once(NOTICE_FLOAT64);

  // A row is as many trailing axes as have evenly spaced elements.
  size_t outer_axes = upload->num_byte_strides, row_length = outer_axes ? 1 : count;
  int64_t stride = 2 * size;
  for (; outer_axes; outer_axes--) {
    int64_t length = upload->dims[outer_axes - 1], step = upload->byte_strides[outer_axes - 1];
    if (row_length == 1) stride = step;
    if (length != 1 && step != stride * (int64_t)row_length) break;
    row_length *= length;
  }
  for (size_t done = 0; done < count; done += row_length) {
    const char* row = upload->data;
    for (size_t axis = outer_axes, rest = done / row_length; axis--; rest /= upload->dims[axis]) {
      row += (int64_t)(rest % upload->dims[axis]) * upload->byte_strides[axis];
    }
    PJRT_Error* error = narrow_row(upload->type, row, stride, row_length, (char*)out + done * size);
    if (error) return error;
  }
  return NULL;
}

// From the last element to the first, so that none is overwritten before it is read.
#define WIDEN(Narrow, Wide)                                       \
  for (size_t i = narrow_bytes / sizeof(Narrow); i--;) {          \
    Narrow narrow;                                                \
    memcpy(&narrow, (char*)data + i * sizeof narrow, sizeof narrow); \
    Wide wide = narrow;                                           \
    memcpy((char*)data + i * sizeof wide, &wide, sizeof wide);    \
  }

void widen_in_place(PJRT_Buffer_Type wide_type, void* data, size_t narrow_bytes) {
  if (wide_type == PJRT_Buffer_Type_S64) {
    WIDEN(int32_t, int64_t)
  } else if (wide_type == PJRT_Buffer_Type_U64) {
    WIDEN(uint32_t, uint64_t)
  } else {
    WIDEN(float, double)
  }
}

void add_delta(void* integers, const uint32_t* delta, size_t count) {
  for (char* next = integers; count--; next += sizeof(uint64_t)) {
    uint64_t value = load(next) + ((uint64_t)*delta++ << 32);
    memcpy(next, &value, sizeof value);
  }
}
