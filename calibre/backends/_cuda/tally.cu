
// Running totals of a classifier's outputs, as _reference/tally.py defines them. Half-precision
// scores come as their bits: float16 as u16, and bfloat16 as i16.

#define TALLY_CELLS 4096

template <class T> __device__ inline double decoded(T score) { return wide(score); }
__device__ inline double decoded(i16 bits) { return wide(__uint_as_float((u32)(u16)bits << 16)); }
__device__ inline double decoded(u16 bits) {
  const i64 size = (i64)(bits & 0x7fff) << 42;  // float16's fields, in float64's places
  const bool special = (bits & 0x7c00) == 0x7c00;
  const double value = special ? __longlong_as_double(size | 0x7ff0000000000000LL)
                               : __longlong_as_double(size) * 2.743062034396844e303;  // 2^1008
  return bits >> 15 ? -value : value;
}

// Add every element to `table`, of n_cells values. A block works on copies of the table in shared
// memory, as many as fit, or else on the table itself. `edges` ends with infinity.
template <class T, class Y>
__global__ void tally(const T* x, i64 n, i64 inner, i64 width, i64 outer_step, i64 class_step,
                      i64 inner_step, i32 lanes, const Y* y, OPTIONAL const double* w, i32 logits,
                      double ignored, double slack, double most_loss, double zero_loss,
                      const double* edges, i32 n_bins, i64 n_cells, double* table) {
  __shared__ double copies[TALLY_CELLS];
  const i32 n_copies = (i32)(TALLY_CELLS / n_cells);
  for (i32 cell = threadIdx.x; cell < TALLY_CELLS; cell += BLOCK) copies[cell] = 0.0;
  __syncthreads();
  double* const mine = n_copies ? copies + threadIdx.x / lanes % n_copies * n_cells : table;
  const double infinity = __longlong_as_double(0x7ff0000000000000LL);
  double totals[4] = {};

  EACH_ROW(row, lane, n, lanes) {
    const double label = wide(y[row]), weight = w ? w[row] : 1.0;
    if (label == ignored || !(weight > 0.0)) continue;
    if (!(label >= 0.0 && label < (width > 2 ? width : 2) && label == floor(label))) {
      totals[3] += lane == 0;
      continue;
    }
    const T* scores = x + row / inner * outer_step + row % inner * inner_step;
    double confidence, hit, loss, brier, top = decoded(scores[0]);
    i64 best = 0;
    bool sound;
    if (width == 1) {
      const double z = label == 1.0 ? top : -top;
      sound = logits ? top == top : top >= -slack && top <= 1.0 + slack;
      confidence = logits ? 1.0 / (1.0 + exp(-top)) : clamp(top, 0.0, 1.0);
      loss = logits ? log1p(exp(-fabs(z))) - (z < 0.0 ? z : 0.0)
                    : -log(label == 1.0 ? confidence : 1.0 - confidence);
      hit = label;
      brier = (confidence - label) * (confidence - label);
    } else {
      for (i64 k = lane; k < width; k += lanes) {
        const double value = decoded(scores[k * class_step]);
        if (value > top) top = value, best = k;
      }
      const double overall = across_row(top, lanes, Greatest());
      best = (i64)across_row((double)(top == overall ? best : width), lanes, Least());
      double mass = 0.0, squares = 0.0;
      for (i64 k = lane; k < width; k += lanes) {
        const double value = decoded(scores[k * class_step]);
        const double term = logits ? exp(value - overall) : clamp(value, 0.0, 1.0);
        mass += logits ? term : (value < -slack ? infinity : value);
        squares += term * term;
      }
      mass = across_row(mass, lanes, Sum());
      squares = across_row(squares, lanes, Sum());
      const double own = decoded(scores[(i64)label * class_step]);
      const double chance = logits ? exp(own - overall) / mass : clamp(own, 0.0, 1.0);
      sound = logits ? mass < infinity : fabs(mass - 1.0) <= slack;
      confidence = logits ? 1.0 / mass : clamp(overall, 0.0, 1.0);
      loss = logits ? log(mass) - (own - overall) : -log(chance);
      hit = best == (i64)label;
      brier = (logits ? squares / (mass * mass) : squares) - 2.0 * chance + 1.0;
    }
    if (lane != 0) continue;
    if (!sound) {
      totals[2] += 1.0;
      continue;
    }
    totals[0] += weight * (loss == infinity ? zero_loss : (loss < most_loss ? loss : most_loss));
    totals[1] += weight * brier;
    i32 low = 0, high = n_bins - 1;
    while (low < high) {
      const i32 middle = (low + high) / 2;
      if (edges[middle] <= confidence) low = middle + 1;
      else high = middle;
    }
    double *const bin = mine + 4 + 4 * (i64)low, *const kind = mine + 4 + 4 * (i64)n_bins + 3 * best;
    const double sums[3] = {weight, weight * hit, weight * confidence};
#pragma unroll
    for (i32 k = 0; k < 3; ++k) {
      atomicAdd(bin + k, sums[k]);
      atomicAdd(kind + k, sums[k]);
    }
    atomicAdd(bin + 3, weight * weight);
  }

#pragma unroll
  for (i32 k = 0; k < 4; ++k) {
    const double sum = across_row(totals[k], 32, Sum());
    if (LANE == 0 && sum != 0.0) atomicAdd(mine + k, sum);
  }
  __syncthreads();
  for (i64 cell = threadIdx.x; n_copies && cell < n_cells; cell += BLOCK) {
    double sum = 0.0;
    for (i32 copy = 0; copy < n_copies; ++copy) sum += copies[copy * n_cells + cell];
    if (sum != 0.0) atomicAdd(table + cell, sum);
  }
}
