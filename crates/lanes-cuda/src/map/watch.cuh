// Lets the host stop a kernel. Each step of a loop burns fuel, and a thread that runs out looks at a word of the host's.

// Where a loop itself holds a volatile load, ptxas lets the lanes of a warp drift apart, which can halve their speed.
__device__ __noinline__ bool is_halted(bool was_halted, u64 address, u64 epoch) {
    return was_halted || *(const volatile u64*)address > epoch;
}

struct Watch {
    // The kernel is to stop once the word at `address` has passed `epoch`.
    const u64 &address, &epoch;
    i32 fuel = FUEL;
    bool halted = false;

    INLINE bool is_due(i32 price) { return (fuel -= price) < 0; }

    INLINE bool look() {
        halted = is_halted(halted, address, epoch);
        fuel = halted ? 0 : FUEL;
        return halted;
    }
};
