/* What a kernel compiled by g++ exports as `simulated_entry`. Both C and C++ read this. */
typedef struct KernelAxes {
    unsigned x, y, z;
} KernelAxes;

typedef struct KernelEntry {
    void (*run_thread)(const void *arguments);
    unsigned long arguments_size;
    /* The simulator sets the rest. */
    void (*barrier)(void);
    KernelAxes thread, block, block_size, grid_size;
} KernelEntry;
