/* The best settings that slurmbench measured. */
#pragma once

/* X(size, direction, parts) */
#define BEST_TUNED(X) \
    X(8, "forward", 4) \

#define BEST_TUNED_PARTS 4
