
// The exact kernels: those of the isotonic solvers, and resampling.

// Isotonic regression without sorting

// The map of _buckets.py.
template <class T>
__global__ void locate(const T* x, i64 n, double turn, i64 low, i64 high, i32 shift,
                       const i64* first, const i64* splits, const double* pivot, i32* out) {
#pragma unroll 1
  EACH(i, n) {
    const double value = wide(x[i]);
    const bool upper = value > turn;
    i64 key = __double_as_longlong(upper ? (value < 1.0 ? 1.0 - value : 0.0) : fabs(value)) >> 1;
    key = upper ? 0x3FE0000000000000LL - key : (value < 0.0 ? -key : key);
    const i64 offset = (key < low ? low : (key > high ? high : key)) - low;
    const i64 part = offset >> shift;
    const i64 fraction = ((offset & ((1LL << shift) - 1)) << (63 - shift)) >> 32;
    const i64 beyond = (i64)(value >= pivot[part]) + (i64)(value > pivot[part]);
    out[i] = (i32)(first[part] + ((fraction * splits[part]) >> 31) + beyond);
  }
}

// Count 0/1 labels into table[label, fold, bucket], which has `slots` for each label.
template <class F>
__global__ void count_rows(const i32* bucket, const u8* y, OPTIONAL const F* fold, i64 n,
                           i32 n_buckets, i32 slots, u32* table) {
  EACH_BY_WARP(i, n) {
    const u32 slot = i < n ? y[i] * (u32)slots + (fold ? fold[i] * n_buckets : 0) + bucket[i] : NO_SLOT;
    const u32 peers = __match_any_sync(ALL_LANES, slot);
    if (i < n && leads(peers)) atomicAdd(table + slot, (u32)__popc(peers));
  }
}

// Add weight, weighted target and, given x, weighted score into table[fold, bucket, sum].
//
// For 0/1 labels the first sum leaves out the events. Were they added to both, in different
// orders, a bucket of events alone could come out with a mean just short of 1.
template <class T, class Y, class F>
__global__ void total_rows(const i32* bucket, OPTIONAL const T* x, const Y* y,
                           OPTIONAL const double* w, OPTIONAL const F* fold, i64 n, u32 n_buckets,
                           double scale, double* table) {
  EACH_BY_WARP(i, n) {
    const bool real = i < n;
    const u32 slot = real ? (fold ? fold[i] * n_buckets : 0) + bucket[i] : NO_SLOT;
    const u32 peers = __match_any_sync(ALL_LANES, slot);
    const double weight = real ? (w ? w[i] : 1.0) : 0.0, target = real ? wide(y[i]) : 0.0;
    double totals[2] = {sizeof(Y) == 1 ? weight * (1.0 - target) : weight, weight * target};
    double moment[1] = {x && real ? weight * (wide(x[i]) * scale) : 0.0};
    across_peers(peers, totals);
    if (x) across_peers(peers, moment);
    if (real && leads(peers)) {
      double* sums = table + (i64)slot * (x ? 3 : 2);
      if (totals[0] != 0.0) atomicAdd(sums, totals[0]);
      if (totals[1] != 0.0) atomicAdd(sums + 1, totals[1]);
      if (x) atomicAdd(sums + 2, moment[0]);
    }
  }
}

// Pack keep[bucket[i]], or keep[i], into one bit a row, and count the bits of each word.
template <class B>
__global__ void flag_rows(OPTIONAL const B* bucket, const bool* keep, i64 n, u32* words,
                          i64* counts) {
  EACH_BY_WARP(i, n) {
    const u32 word = __ballot_sync(ALL_LANES, i < n && keep[bucket ? (i64)bucket[i] : i]);
    if (LANE == 0) {
      words[i / 32] = word;
      counts[i / 32] = __popc(word);
    }
  }
}

// List the set bits in order. `ends` is the running total of the words' counts.
template <class I>
__global__ void list_rows(const u32* words, const i64* ends, i64 n_words, I* out) {
  EACH(i, n_words) {
    u32 word = words[i];
    for (i64 at = ends[i] - __popc(word); word; word &= word - 1) out[at++] = 32 * i + __ffs(word) - 1;
  }
}

// The pass of _reference/totals.py. Scores are compared as integers, and `edges` and `ends` hold
// those: see rank_of. There are under 2^32 entries of (cell, stratum, label).
template <class T>
__global__ void total_cells(const T* x, const u8* y, OPTIONAL const double* w, double scale,
                            OPTIONAL const i32* stratum, i64 n, const i64* edges, i32 n_edges,
                            u32 n_strata, double* sums, i64* ends) {
#pragma unroll 1
  EACH_BY_WARP(i, n) {
    const bool counts = i < n && (!w || rank_of(w[i]) > 0);
    const double score = counts ? wide(x[i]) : 0.0;
    const i64 rank = rank_of(score);
    const u32 cell = bin_of(rank, edges, n_edges + 1);
    // A cell's ends soon settle, so nearly all rows only read them.
    if (counts && rank < ends[2 * cell]) atomicMin(ends + 2 * cell, rank);
    if (counts && -rank < ends[2 * cell + 1]) atomicMin(ends + 2 * cell + 1, -rank);

    const u32 entry = counts ? 2 * (cell * n_strata + (stratum ? stratum[i] : 0)) + y[i] : NO_SLOT;
    const u32 peers = __match_any_sync(ALL_LANES, entry);
    const double weight = w && counts ? w[i] * scale : 0.0;
    double moment[1] = {w ? weight * score : score};
    double powers[2] = {weight, weight * weight};
    across_peers(peers, moment);
    if (w) across_peers(peers, powers);
    if (counts && leads(peers)) {
      double* out = sums + (i64)entry * (w ? 4 : 2);
      atomicAdd(out + 1, moment[0]);
      atomicAdd(out + (w ? 2 : 0), (double)__popc(peers));
      if (w) atomicAdd(out, powers[0]);
      if (w) atomicAdd(out + 3, powers[1]);
    }
  }
}

// Curves and losses

// Interpolate each score on its own curve, whose knots are edges[curve] to edges[curve + 1].
template <class T, class F>
__global__ void evaluate(const T* x, OPTIONAL const F* curve, i64 n, const double* knot_x,
                         const double* knot_y, const i64* edges, double* out) {
#pragma unroll 1
  EACH(i, n) {
    const double value = wide(x[i]);
    const i64 which = curve ? (i64)curve[i] : 0, last = edges[which + 1] - 1;
    i64 low = edges[which], high = last;
    while (low < high) {
      const i64 middle = (low + high + 1) / 2;
      if (knot_x[middle] <= value) low = middle;
      else high = middle - 1;
    }
    const double x0 = knot_x[low], y0 = knot_y[low];
    double result = y0;
    if (low < last && value > x0) {
      const double y1 = knot_y[low + 1];
      result = y0 + (value - x0) / (knot_x[low + 1] - x0) * (y1 - y0);
      result = y0 < y1 ? clamp(result, y0, y1) : clamp(result, y1, y0);
    }
    out[i] = result;
  }
}

// Write each block's sum of weighted Brier or log losses.
template <class T, class Y>
__global__ void loss_sum(const T* p, const Y* y, OPTIONAL const double* w, i64 n, i32 brier,
                         double eps, double* partials) {
  double sum = 0.0;
  EACH(i, n) {
    const double weight = w ? w[i] : 1.0, forecast = wide(p[i]), target = wide(y[i]);
    if (!(weight > 0.0)) continue;
    double loss = (forecast - target) * (forecast - target);
    if (!brier) {
      // The first logarithm serves both labels, so that a warp of 0/1 labels does not diverge.
      const bool event = target > 0.0;
      loss = -(event ? target : 1.0) * log(clamp(event ? forecast : 1.0 - forecast, eps, 1.0 - eps));
      if (event && target < 1.0) loss -= (1.0 - target) * log(clamp(1.0 - forecast, eps, 1.0 - eps));
    }
    sum += weight * loss;
  }
  sum = across_block(sum, Sum());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

// Sums over ordered points

// Sum each full group of FAN values, in each of n_sets rows of `size` values.
template <class T>
__global__ void sum_groups(const T* values, i64 n_sets, i64 size, T* out) {
  const i64 n_groups = size / FAN;
  EACH(i, n_sets * n_groups) {
    const T* group = values + i / n_groups * size + i % n_groups * FAN;
    T sum = 0;
    for (i32 k = 0; k < FAN; ++k) sum += group[k];
    out[i] = sum;
  }
}

// Sum segments by climbing `pyramid`, which holds the levels that sum_groups made, end to end.
template <class T>
__global__ void sum_segments(const T* values, const T* pyramid, i64 n_sets, i64 size,
                             const i64* starts, i64 n_segments, T* out) {
  EACH(i, n_sets * n_segments) {
    const i64 set = i / n_segments, segment = i % n_segments;
    i64 low = starts[segment], high = segment + 1 < n_segments ? starts[segment + 1] : size;
    const T *level = values, *above = pyramid;
    T sum = 0;
    for (i64 width = size; low < high; low /= FAN, high /= FAN) {
      const T* row = level + set * width;
      while (low < high && low % FAN) sum += row[low++];
      while (low < high && high % FAN) sum += row[--high];
      width /= FAN;
      level = above;
      above += n_sets * width;
    }
    out[i] = sum;
  }
}

// Add each of n_sets rows of n values into its row of `size` bins; there are under 2^32 in all.
template <class I>
__global__ void sum_bins(const I* index, const double* values, i64 n_sets, i64 n, i64 size,
                         double* out) {
  EACH_BY_WARP(i, n_sets * n) {
    const bool real = i < n_sets * n;
    const u32 slot = real ? (u32)(i / n * size + index[i % n]) : NO_SLOT;
    const u32 peers = __match_any_sync(ALL_LANES, slot);
    double sum[1] = {real ? values[i] : 0.0};
    across_peers(peers, sum);
    if (real && leads(peers)) atomicAdd(out + slot, sum[0]);
  }
}

// Pooling adjacent violators, as a tree of merges. Each thread joins `fan` neighbouring stretches of
// `span` points that earlier launches solved, and touches no point outside them.
//
// Blocks tile a stretch. A block's two end points name each other in `link`; its first point holds
// its sums and its last point of positive weight, and is `live` if it has any weight. Weightless
// points join the block on their left, so only a stretch's first block can be weightless.
//
// A long ramp that ends in a drop would be one thread's work. So a thread that runs out of
// `patience` raises `stalled` and stops; the stretch stays tiled, and array operations finish it.
template <class I>
__global__ void pool(const double* point_weight, const double* point_total, i64 n_sets, i64 size,
                     i64 span, i32 fan, i32 patience, double* weight, double* total, I* link,
                     I* last, bool* live, u32* stalled) {
  const i64 width = fan * span, n_groups = (size + width - 1) / width;
  EACH(i, n_sets * n_groups) {
    const i64 start = i % n_groups * width, low = i / n_groups * size + start;
    const i64 high = low + (size - start < width ? size - start : width);
    for (i64 at = low; span == 1 && at < high; ++at) {
      live[at] = point_weight[at] > 0.0;
      weight[at] = live[at] ? point_weight[at] : 0.0;
      total[at] = point_total[at];
      link[at] = last[at] = (I)at;
    }
    for (i64 seam = low + span; seam < high; seam += span) {
      const i64 stop = seam + span < high ? seam + span : high;
      i64 right = seam - 1, left = link[right];
      double w = weight[left], s = total[left];
      I end = last[left];
      for (i32 step = 0;; ++step) {
        if (step == patience) {
          atomicOr(stalled, 1u);
          break;
        }
        const i64 next = right + 1;
        if (next < stop && (weight[next] == 0.0 || (w > 0.0 && s / w >= total[next] / weight[next]))) {
          if (weight[next] > 0.0) {
            w += weight[next];
            s += total[next];
            end = last[next];
          }
          live[next] = false;
          right = link[next];
          continue;
        }
        if (left == low) break;
        const i64 before = link[left - 1];
        if (!(weight[before] > 0.0 && total[before] / weight[before] >= s / w)) break;
        w += weight[before];
        s += total[before];
        live[left] = false;
        left = before;
      }
      weight[left] = w;
      total[left] = s;
      last[left] = end;
      link[left] = (I)right;
      link[right] = (I)left;
    }
  }
}

// Resampling

// The generator of _random.py.
__device__ inline double uniform(u64 key, u64 counter) {
  u64 z = key + counter * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
  return (double)((z ^ (z >> 31)) >> 11) * 1.1102230246251565e-16;
}

// The sums are whole numbers, so the order of the atomic adds cannot change them.
template <class T>
__global__ void resample(u64 key, i64 first_set, i64 n_sets, i64 size, i32 replace,
                         OPTIONAL const T* chance, double* counts, OPTIONAL double* events) {
  EACH(i, n_sets * size) {
    const u64 counter = 2 * (u64)(first_set * size + i);
    const i64 unit = replace ? (i64)(uniform(key, counter) * (double)size) : i % size;
    const i64 slot = i / size * size + unit;
    atomicAdd(counts + slot, 1.0);
    if (chance && uniform(key, counter + 1) < chance[unit]) atomicAdd(events + slot, 1.0);
  }
}
