#!/bin/bash
# Runs once. Each task starts from what this leaves.
set -e
cat >primes.c <<'END'
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int below = atoi(argv[1]), count = 0;
    for (int n = 2; n < below; n++) {
        int d = 2;
        while (d * d <= n && n % d) d++;
        count += d * d > n;
    }
    printf("%d\n", count);
}
END
cc -O2 -o primes primes.c
