// SPDX-License-Identifier: MIT OR Apache-2.0
/* Stands in for a kernel's types, in verifier_rewrites.bpf.c. */

struct elsewhere {
	long before[3];
	int wanted;
} instance;
