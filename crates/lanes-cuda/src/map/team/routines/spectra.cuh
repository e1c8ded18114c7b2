// Eigenvalues and singular values for a team, by Jacobi's rotations: those of one round touch different columns.

namespace routine {

// Far more than any matrix needs, since the last sweeps square the error.
constexpr u32 MOST_SWEEPS = 40;

template <typename T> constexpr T EPSILON = sizeof(T) == 4 ? 0x1p-24 : 0x1p-53;

// Two of N columns, of which each meets every other once in ROUNDS<N>. If N is odd, one of each round rests.
template <u32 N> constexpr u32 PAIRS = (N + 1) / 2;
template <u32 N> constexpr u32 ROUNDS = 2 * PAIRS<N> - 1;

template <u32 N> struct Pair {
    u32 p, q;

    INLINE Pair(u32 round, u32 number)
        : p((round + number) % ROUNDS<N>), q(number == 0 ? ROUNDS<N> : (round + ROUNDS<N> - number) % ROUNDS<N>) {}
    INLINE bool rests() const { return N % 2 == 1 && q == N; }
};

// The cosine of a small angle rounds to 1, which would make a column longer with each rotation. So it is not used.
template <typename T> struct Rotation {
    T sine, half_tangent;

    // The smaller of those that make a symmetric matrix of two rows diagonal.
    static INLINE Rotation clearing(T first, T off, T second) {
        const T gap = (second - first) / 2, radius = op::sqrt(op::fma(gap, gap, off * off));
        const T run = op::abs(gap) + radius, rise = gap < 0 ? -off : off, length = op::sqrt(2 * radius * run);
        return {rise / length, rise / (length + run)};
    }

    INLINE void turn(T& x, T& y) const {
        const T a = x, b = y;
        x = op::fma(-sine, op::fma(half_tangent, a, b), a), y = op::fma(sine, op::fma(-half_tangent, b, a), b);
    }
};

// Fills `to` with `entry`, over the largest magnitude, and returns that. It is NaN unless all are finite.
template <u32 LEN, typename T, typename Entry>
INLINE T normalise(T* to, Entry entry) {
    T most = 0;
    DEAL(at, 0, LEN) most = op::max(most, op::abs(to[at] = entry(at)));
    most = team::merge<0, TEAM_BITS>(T(0), most, [](T x, T y) INLINED { return op::max(x, y); });
    if (most > 0) DEAL(at, 0, LEN) to[at] /= most;
    sync();
    return most + (most - most);
}

template <u32 N, typename T>
INLINE void identity(T* to) {
    DEAL(at, 0, N * N) to[at] = at % N == at / N;
}

// Leaves at each place of the rising order which key goes there. No key is NaN.
template <u32 N, typename T, typename Key>
INLINE void order_by(T* order, Key key) {
    DEAL(i, 0, N) {
        u32 place = 0;
        ROLLED for (u32 j = 0; j < N; j++) place += key(j) < key(i) || (key(j) == key(i) && j < i);
        order[place] = i;
    }
    sync();
}

template <u32 N, bool LOWER, bool VECTORS, typename T>
ROUTINE void eigen(const T* a, T* vectors, T* values, u32* info, T* scratch) {
    T *const m = scratch, *const v = m + N * N, *const order = v + VECTORS * N * N;
    Rotation<T>* const rotations = (Rotation<T>*)(order + N);
    if constexpr (VECTORS) identity<N>(v);
    const T scale = normalise<N * N>(m, [&](u32 at) INLINED {
        return (at % N >= at / N) == LOWER ? a[at] : a[at % N * N + at / N];
    });
    if (rank() == 0) *info = scale != scale;
    if (scale != scale) return sync();
    ROLLED for (u32 sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        bool turns = false;
        ROLLED for (u32 round = 0; round < ROUNDS<N>; round++) {
            DEAL(k, 0, PAIRS<N>) {
                const Pair<N> at(round, k);
                const T off = at.rests() ? 0 : m[at.p * N + at.q];
                const bool matters = op::abs(off) > EPSILON<T> / N;
                // Up to version 13.0, NVRTC never ends on a choice between two whole rotations.
                rotations[k] = {};
                if (matters) rotations[k] = Rotation<T>::clearing(m[at.p * (N + 1)], off, m[at.q * (N + 1)]);
                turns |= matters;
            }
            sync();
            DEAL(block, 0, PAIRS<N> * PAIRS<N>) {
                const u32 i = block % PAIRS<N>, j = block / PAIRS<N>;
                const Pair<N> rows(round, i), columns(round, j);
                T *const left = m + columns.p * N, *const right = m + columns.q * N;
                const bool is_high = !rows.rests(), is_wide = !columns.rests();
                T w = left[rows.p], x = is_wide ? right[rows.p] : 0;
                T y = is_high ? left[rows.q] : 0, z = is_high && is_wide ? right[rows.q] : 0;
                const Rotation<T> across = rotations[j], down = rotations[i];
                across.turn(w, x), across.turn(y, z), down.turn(w, y), down.turn(x, z);
                if (i == j) x = y = 0;
                left[rows.p] = w;
                if (is_wide) right[rows.p] = x;
                if (is_high) left[rows.q] = y;
                if (is_high && is_wide) right[rows.q] = z;
            }
            if constexpr (VECTORS) DEAL(at, 0, PAIRS<N> * N) {
                const Pair<N> columns(round, at / N);
                T* const row = v + at % N;
                if (!columns.rests()) rotations[at / N].turn(row[columns.p * N], row[columns.q * N]);
            }
            sync();
        }
        if (!team::any(turns)) break;
    }
    order_by<N>(order, [&](u32 i) INLINED { return m[i * (N + 1)]; });
    DEAL(k, 0, N) values[k] = scale * m[u32(order[k]) * (N + 1)];
    if constexpr (VECTORS) DEAL(at, 0, N * N) vectors[at] = v[u32(order[at / N]) * N + at % N];
    sync();
}

// How many threads share each of so many pairs of columns.
__host__ __device__ constexpr u32 sharing(u32 pairs) {
    u32 wide = 4;
    while (wide < LANES && 2 * wide * pairs <= TEAM) wide *= 2;
    return wide;
}

// Rotates the columns of `w` until they are orthogonal, and those of `v` with them.
template <u32 HIGH, u32 N, bool VECTORS, typename T>
INLINE void orthogonalise(T* w, T* v) {
    constexpr u32 WIDE = sharing(PAIRS<N>);
    constexpr T SQUARED = EPSILON<T> * EPSILON<T>, NOTHING = SQUARED / (HIGH * N);
    ROLLED for (u32 sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        bool turns = false;
        ROLLED for (u32 round = 0; round < ROUNDS<N>; round++) {
            // Threads without a pair go through the motions, so that they are there for the sums.
            ROLLED for (u32 first = 0; first < PAIRS<N>; first += TEAM / WIDE) {
                const u32 k = first + rank() / WIDE;
                const Pair<N> at(round, k % PAIRS<N>);
                T *const x = w + at.p * HIGH, *const y = w + at.q * HIGH, xx = 0, xy = 0, yy = 0;
                if (k < PAIRS<N> && !at.rests()) CELLS(i, 0, HIGH, WIDE) {
                    xx = op::fma(x[i], x[i], xx), xy = op::fma(x[i], y[i], xy), yy = op::fma(y[i], y[i], yy);
                }
                xx = sum_of_lanes<WIDE>(xx), xy = sum_of_lanes<WIDE>(xy), yy = sum_of_lanes<WIDE>(yy);
                if (xx <= NOTHING || yy <= NOTHING || xy / xx * xy <= HIGH * SQUARED * yy) continue;
                const T unit = 1 / (xx + yy);
                const Rotation<T> by = Rotation<T>::clearing(xx * unit, xy * unit, yy * unit);
                CELLS(i, 0, HIGH, WIDE) by.turn(x[i], y[i]);
                if constexpr (VECTORS) CELLS(i, 0, N, WIDE) by.turn(v[at.p * N + i], v[at.q * N + i]);
                turns = true;
            }
            sync();
        }
        if (!team::any(turns)) break;
    }
}

// A wide matrix is worked on as its transpose. LONG counts the vectors of the longer side, and is 0 for no vectors at
// all. They come from a QR factorisation, which also finds those that the matrix says nothing of.
template <u32 ROWS, u32 COLUMNS, u32 LONG, typename T>
ROUTINE void singular(const T* a, T* values, T* u, T* vt, u32* info, T* scratch) {
    constexpr bool IS_WIDE = ROWS < COLUMNS;
    constexpr u32 HIGH = IS_WIDE ? COLUMNS : ROWS, N = IS_WIDE ? ROWS : COLUMNS;
    T *const w = scratch, *const lengths = w + HIGH * N, *const order = lengths + N, *const v = order + N;
    if constexpr (LONG > 0) identity<N>(v);
    const T scale = normalise<HIGH * N>(w, [&](u32 at) INLINED { return a[IS_WIDE ? at % HIGH * N + at / HIGH : at]; });
    if (rank() == 0) *info = scale != scale;
    if (scale != scale) return sync();
    orthogonalise<HIGH, N, (LONG > 0)>(w, v);
    DEAL(j, 0, N) {
        T squares = 0;
        ROLLED for (u32 i = 0; i < HIGH; i++) squares = op::fma(w[j * HIGH + i], w[j * HIGH + i], squares);
        lengths[j] = op::sqrt(squares);
    }
    sync();
    order_by<N>(order, [&](u32 j) INLINED { return -lengths[j]; });
    DEAL(k, 0, N) values[k] = scale * lengths[u32(order[k])];
    if constexpr (LONG > 0) {
        T* const q = IS_WIDE ? v + N * N : u;
        DEAL(at, 0, HIGH * N) q[at] = w[u32(order[at / HIGH]) * HIGH + at % HIGH];
        sync();
        qr<HIGH, N>(q, w, lengths);
        form_q<HIGH, LONG, N>(w, lengths, q);
        DEAL(at, 0, N * N) {
            const u32 i = at % N, k = at / N;
            const T entry = v[u32(order[k]) * N + i];
            (IS_WIDE ? u[at] : vt[i * N + k]) = w[k * (HIGH + 1)] < 0 ? -entry : entry;
        }
        if constexpr (IS_WIDE) DEAL(at, 0, HIGH * LONG) vt[at] = q[at % LONG * HIGH + at / LONG];
    }
    sync();
}

}  // namespace routine
