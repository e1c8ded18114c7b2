// Lets the host stop a kernel. Each step of a loop burns fuel, and a thread that runs out looks at a word of the host's.

struct Watch {
    // The kernel is to stop once the word at `address` has passed `epoch`.
    const u64 &address, &epoch;
    i32 fuel = FUEL;
    bool halted = false;

    INLINE bool is_due(i32 price) { return (fuel -= price) < 0; }

    INLINE bool look() {
        halted = halted || *(const volatile u64*)address > epoch;
        fuel = halted ? 0 : FUEL;
        return halted;
    }
};
