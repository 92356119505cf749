// SPDX-License-Identifier: MIT OR Apache-2.0
/* Uses what a look-up gave without checking it for null. */
#include <kernbed.h>

bpf_map(values, HASH, __u32, __u64, 1);

/* In assembly, so that the verifier's log is the same whichever clang compiled it. */
SEC("socket")
__attribute__((naked)) int unchecked(void)
{
	asm volatile("r1 = 0;"
		     "*(u32 *)(r10 - 4) = r1;"
		     "r2 = r10;"
		     "r2 += -4;"
		     "r1 = %[values] ll;"
		     "call %[lookup];"
		     "r0 = *(u64 *)(r0 + 0);"
		     "exit;" ::[values] "i"(&values),
		     [lookup] "i"(BPF_FUNC_map_lookup_elem));
}

license(Dual MIT/GPL);
