// Factorisations and triangular solves for a team, and what all its routines share. They have the operands, results and
// layouts of `lanes_routines::Method`. A team enters each after a barrier, and each ends in one.

namespace routine {

using team::LANES;
using team::rank;
using team::sync;

#define DEAL(i, start, end) ROLLED for (u32 i = (start) + rank(); i < (end); i += TEAM)
// For a rectangle: WIDE neighbouring threads share a line of it.
#define LINES(i, start, end, WIDE) ROLLED for (u32 i = (start) + rank() / WIDE; i < (end); i += TEAM / WIDE)
#define CELLS(i, start, end, WIDE) _Pragma("unroll 2") for (u32 i = (start) + rank() % WIDE; i < (end); i += WIDE)

// Lines shrink as a factorisation goes on, so short ones get few threads.
template <u32 LINE> constexpr u32 WIDTH = LINE <= 64 && LANES > 8 ? 8 : LANES;

template <u32 N, typename T>
INLINE void copy(const T* from, T* to) {
    DEAL(i, 0, N) to[i] = from[i];
    sync();
}

// Each WIDE neighbours in a warp merge by themselves.
template <u32 WIDE = LANES, typename T> INLINE T sum_of_lanes(T x) {
#pragma unroll
    for (u32 bit = 1; bit < WIDE; bit *= 2) x += team::exchange(x, bit);
    return x;
}

// Columns are scaled last, which leaves one barrier to a step.
template <u32 N, typename T>
ROUTINE void cholesky(const T* a, T* f, u32* info) {
    constexpr u32 WIDE = WIDTH<N>;
    copy<N * N>(a, f);
    u32 done = 0;
    ROLLED for (; done < N && f[done * N + done] > 0; done++) {
        const T* const column = f + done * N;
        const T inverse = 1 / column[done];
        LINES(j, done + 1, N, WIDE) {
            const T factor = -column[j] * inverse;
            CELLS(i, j, N, WIDE) f[j * N + i] = op::fma(column[i], factor, f[j * N + i]);
        }
        sync();
    }
    LINES(j, 0, done, WIDE) {
        const T inverse = 1 / op::sqrt(f[j * N + j]);
        CELLS(i, j + 1, N, WIDE) f[j * N + i] *= inverse;
    }
    sync();
    DEAL(j, 0, done) f[j * N + j] = op::sqrt(f[j * N + j]);
    if (rank() == 0) *info = done < N ? done + 1 : 0;
    sync();
}

// The first of the largest entries from `start` on. Nothing is larger than a NaN, and a NaN is larger than nothing.
template <u32 ROWS, typename T>
INLINE u32 pivot_row(const T* column, u32 start) {
    u32 best = start;
    T most = op::abs(column[start]);
    CELLS(i, start + 1, ROWS, LANES) {
        if (op::abs(column[i]) > most) most = op::abs(column[i]), best = i;
    }
#pragma unroll
    for (u32 bit = 1; bit < LANES; bit *= 2) {
        const T size = team::exchange(most, bit);
        const u32 row = team::exchange(best, bit);
        if (size > most || (size == most && row < best)) most = size, best = row;
    }
    return best;
}

template <u32 ROWS, u32 COLUMNS, typename T>
ROUTINE void lu(const T* a, T* f, u32* pivots, u32* info) {
    constexpr u32 WIDE = WIDTH<ROWS>;
    copy<ROWS * COLUMNS>(a, f);
    u32 first_zero = 0;
    ROLLED for (u32 k = 0; k < ROWS && k < COLUMNS; k++) {
        T* const column = f + k * ROWS;
        const u32 best = pivot_row<ROWS>(column, k);
        const T pivot = column[best], inverse = 1 / pivot;
        if (rank() == 0) pivots[k] = best + 1;
        sync();
        DEAL(j, 0, COLUMNS) {
            const T above = f[j * ROWS + k];
            f[j * ROWS + k] = f[j * ROWS + best];
            f[j * ROWS + best] = above;
        }
        sync();
        if (pivot == 0) {
            if (first_zero == 0) first_zero = k + 1;
            continue;
        }
        LINES(j, k + 1, COLUMNS, WIDE) {
            const T factor = -f[j * ROWS + k];
            CELLS(i, k + 1, ROWS, WIDE) f[j * ROWS + i] = op::fma(column[i] * inverse, factor, f[j * ROWS + i]);
        }
        sync();
        DEAL(i, k + 1, ROWS) column[i] *= inverse;
    }
    if (rank() == 0) *info = first_zero;
    sync();
}

// On the right it is the transposed system on the left. Unknowns are divided by the diagonal last.
template <u32 ROWS, u32 COLUMNS, bool LEFT, bool LOWER, bool TRANSPOSED, bool UNIT, typename T>
ROUTINE void triangular(const T* a, const T* b, T* x) {
    constexpr u32 N = LEFT ? ROWS : COLUMNS, SYSTEMS = LEFT ? COLUMNS : ROWS;
    constexpr bool FLIPS = TRANSPOSED == LEFT, FORWARD = LOWER != FLIPS;
    copy<ROWS * COLUMNS>(b, x);
    ROLLED for (u32 step = 0; step + 1 < N; step++) {
        const u32 k = FORWARD ? step : N - 1 - step, start = FORWARD ? k + 1 : 0, end = FORWARD ? N : k;
        const T inverse = UNIT ? 1 : 1 / a[k * N + k];
        const auto entry = [&](u32 i) INLINED { return -a[FLIPS ? k * N + i : i * N + k]; };
        if constexpr (LEFT && SYSTEMS >= 8) {
            LINES(i, start, end, WIDTH<SYSTEMS>) {
                const T factor = entry(i);
                CELLS(j, 0, SYSTEMS, WIDTH<SYSTEMS>) {
                    x[i * SYSTEMS + j] = op::fma(factor, x[k * SYSTEMS + j] * inverse, x[i * SYSTEMS + j]);
                }
            }
        } else {
            constexpr u32 WIDE = SYSTEMS == 1 ? TEAM : WIDTH<N>, DOWN = LEFT ? SYSTEMS : 1;
            LINES(j, 0, SYSTEMS, WIDE) {
                T* const line = x + j * (LEFT ? 1 : N);
                const T known = line[k * DOWN] * inverse;
                CELLS(i, start, end, WIDE) line[i * DOWN] = op::fma(entry(i), known, line[i * DOWN]);
            }
        }
        sync();
    }
    if constexpr (!UNIT) DEAL(at, 0, ROWS * COLUMNS) x[at] /= a[(LEFT ? at / COLUMNS : at % COLUMNS) * (N + 1)];
    sync();
}

// Reflects some columns, a warp for each. The reflector is 1 in row k, and what `tail` holds beneath.
template <u32 ROWS, typename T>
INLINE void reflect(const T* tail, u32 k, T scale, T* target, u32 start, u32 end) {
    LINES(j, start, end, LANES) {
        T* const column = target + j * ROWS;
        T weight = 0;
        CELLS(i, k, ROWS, LANES) weight = op::fma(i == k ? T(1) : tail[i], column[i], weight);
        weight = -scale * sum_of_lanes(weight);
        CELLS(i, k, ROWS, LANES) column[i] = op::fma(i == k ? T(1) : tail[i], weight, column[i]);
    }
    sync();
}

template <u32 ROWS, u32 COLUMNS, typename T>
ROUTINE void qr(const T* a, T* f, T* scales) {
    copy<ROWS * COLUMNS>(a, f);
    ROLLED for (u32 k = 0; k < ROWS && k < COLUMNS; k++) {
        T* const column = f + k * ROWS;
        T most = 0, squares = 0;
        CELLS(i, k + 1, ROWS, LANES) most = op::max(most, op::abs(column[i]));
#pragma unroll
        for (u32 bit = 1; bit < LANES; bit *= 2) most = op::max(most, team::exchange(most, bit));
        // In units of the largest entry, no square overflows or vanishes, and no subnormal number loses digits.
        const T unit = op::max(most, op::abs(column[k])), head = column[k] / unit;
        CELLS(i, k, ROWS, LANES) squares = op::fma(column[i] / unit, column[i] / unit, squares);
        const T norm = op::sqrt(sum_of_lanes(squares));
        const T length = op::sign(op::bitcast(head)) < 0 ? norm : -norm, scale = most == 0 ? 0 : (length - head) / length;
        sync();
        if (most != 0) DEAL(i, k, ROWS) column[i] = i == k ? length * unit : column[i] / unit / (head - length);
        if (rank() == 0) scales[k] = scale;
        sync();
        reflect<ROWS>(column, k, scale, f, k + 1, COLUMNS);
    }
}

template <u32 ROWS, u32 COLUMNS, u32 REFLECTORS, typename T>
ROUTINE void form_q(const T* f, const T* scales, T* q) {
    DEAL(at, 0, ROWS * COLUMNS) q[at] = at % ROWS == at / ROWS;
    sync();
    ROLLED for (u32 k = REFLECTORS; k-- > 0;) reflect<ROWS>(f + k * ROWS, k, scales[k], q, k, COLUMNS);
}

template <u32 ROWS, u32 COLUMNS, u32 REFLECTORS, bool TRANSPOSED, typename T>
ROUTINE void apply_q(const T* f, const T* scales, const T* c, T* product) {
    copy<ROWS * COLUMNS>(c, product);
    ROLLED for (u32 step = 0; step < REFLECTORS; step++) {
        const u32 k = TRANSPOSED ? step : REFLECTORS - 1 - step;
        reflect<ROWS>(f + k * ROWS, k, scales[k], product, 0, COLUMNS);
    }
}

}  // namespace routine
