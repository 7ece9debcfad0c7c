/* Token lookups. A call reads a few dozen of the table's 257,152 rows, so the table stays in its file. */
#pragma once

#include "device/cpu/kernels.h"

typedef struct {
    const tensor *table;
    const char *resident;       /* NULL if it stays in its file */
    const uint64_t *row_hashes; /* then: of each row as it was loaded, since the file may change */
} token_table;

/* A table that is computed is always resident. */
const token_table *token_table_open(const tensor *table, bool resident, arena *memory, pirun_error *err);

/* Its scratch space is one stored row. */
bool embed_run(const cpu_call *call, const token_table *table, pirun_error *err);
