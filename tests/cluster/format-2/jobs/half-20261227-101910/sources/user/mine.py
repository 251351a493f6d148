import os
import time


def double(x, parts=1):
    if len(x) == 16 and "WAIT" in os.environ:
        print("waiting to be cancelled")
        time.sleep(100)
    return sum((2 / parts) * x for _ in range(parts))
