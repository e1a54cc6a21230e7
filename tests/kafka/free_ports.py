"""Prints the given number of free loopback ports.

They lie below the range that the system hands out by itself, so that nothing else
takes one in the seconds that a broker needs to start or restart.
"""

import random
import socket
import sys
from itertools import islice


def is_free(port: int) -> bool:
    with socket.socket() as listener:
        try:
            listener.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


if __name__ == "__main__":
    candidates = random.sample(range(20_000, 32_000), 1_000)
    print(*islice(filter(is_free, candidates), int(sys.argv[1])))
